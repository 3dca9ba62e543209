// Package metrics appends to a run's metrics.jsonl, and rewinds it when the run resumes.
package metrics

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// FileName is the log's name in the run folder.
const FileName = "metrics.jsonl"

// Value is one named figure or text.
type Value struct {
	Name  string
	Value any
}

// Log is an open metrics file. A nil Log drops what it is given.
type Log struct {
	file *os.File
	size int64
}

// Open keeps the first size bytes of the log, which is what a checkpoint knew of, so that no step
// is logged twice. A log that has been cut shorter keeps its whole lines.
func Open(run string, size int64) (*Log, error) {
	if err := os.MkdirAll(run, 0o777); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(run, FileName), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	kept, err := io.ReadAll(io.LimitReader(f, size))
	size = int64(bytes.LastIndexByte(kept, '\n') + 1)
	if err == nil {
		err = f.Truncate(size)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return &Log{f, size}, nil
}

// Write appends one line with the values in the order given.
func (l *Log) Write(step int, values []Value) error {
	if l == nil {
		return nil
	}
	line := bytes.NewBuffer(fmt.Appendf(nil, `{"step":%d`, step))
	enc := json.NewEncoder(line)
	enc.SetEscapeHTML(false)
	for _, v := range values {
		for i, part := range []any{v.Name, v.Value} {
			line.WriteByte(",:"[i])
			if err := enc.Encode(part); err != nil {
				return fmt.Errorf("%s at step %d: %w", v.Name, step, err)
			}
			line.Truncate(line.Len() - 1)
		}
	}
	line.WriteString("}\n")
	n, err := l.file.Write(line.Bytes())
	if err == nil {
		l.size += int64(n)
	}
	return err
}

// Size returns the length of the log.
func (l *Log) Size() int64 {
	if l == nil {
		return 0
	}
	return l.size
}

// Sync makes the lines so far outlive a power cut. It may be called beside Write.
func (l *Log) Sync() error {
	if l == nil {
		return nil
	}
	return l.file.Sync()
}

// Close closes the file.
func (l *Log) Close() error {
	if l == nil {
		return nil
	}
	return l.file.Close()
}
