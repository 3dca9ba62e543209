package pipeline

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"unicode/utf8"

	"github.com/flow/flow/internal/atomicfile"
)

// rejects is the file of records that one stage skipped. It gets its name when the stage ends.
type rejects struct {
	mu   sync.Mutex
	path string
	file *os.File
	out  *bufio.Writer
}

func (r *rejects) add(dir, stage, place, reason string, record []byte) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file == nil {
		r.path = filepath.Join(dir, "skipped", stage+".jsonl")
		if err := os.MkdirAll(filepath.Dir(r.path), 0o777); err != nil {
			return r.path, err
		}
		f, err := os.Create(atomicfile.TempName(r.path))
		if err != nil {
			return r.path, err
		}
		r.file, r.out = f, bufio.NewWriter(f)
	}
	line := struct {
		Place  string `json:"place"`
		Reason string `json:"reason"`
		Record string `json:"record,omitempty"`
		Base64 []byte `json:"record_base64,omitempty"`
	}{Place: place, Reason: reason}
	if utf8.Valid(record) {
		line.Record = string(record)
	} else {
		line.Base64 = record
	}
	enc := json.NewEncoder(r.out)
	enc.SetEscapeHTML(false)
	return r.path, enc.Encode(line)
}

func (r *rejects) close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file == nil {
		return nil
	}
	if err := errors.Join(r.out.Flush(), r.file.Sync(), r.file.Close()); err != nil {
		_ = os.Remove(r.file.Name())
		return err
	}
	return atomicfile.Rename(r.file.Name(), r.path)
}
