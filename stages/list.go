package stages

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/flow/flow/formats/codec"
	"github.com/flow/flow/formats/records"
)

// readList returns the value of a key that takes a list or a file with one. noun names an entry.
func readList(value any, noun string) (entries []string, err error) {
	switch v := value.(type) {
	case nil:
		return nil, nil
	case string:
		if entries, err = readListFile(v); errors.Is(err, os.ErrNotExist) {
			err = fmt.Errorf("%w; one %s is written as a list: [%q]", err, noun, v)
		}
	case []any:
		for _, item := range v {
			entry, ok := item.(string)
			if !ok || entry == "" {
				return nil, fmt.Errorf("entry %d (%v) is no %s; put each in quotes", len(entries)+1, item, noun)
			}
			entries = append(entries, entry)
		}
	default:
		err = fmt.Errorf("want a list of %ss, or the path of a file with them", noun)
	}
	if err == nil && len(entries) == 0 {
		err = fmt.Errorf("has no %ss; add some", noun)
	}
	return entries, err
}

func readListFile(path string) (entries []string, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	spec := records.Spec{Format: "lines"}
	switch strings.ToLower(filepath.Ext(path)) {
	case ".json", ".pkl", ".pickle":
		spec = records.Spec{Field: "."}
	}
	parser, faults := records.NewParser(spec)
	if len(faults) > 0 {
		return nil, faults[0]
	}
	reader, err := parser.Open(codec.File{Name: path, Data: f, Path: path}, records.Options{})
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for {
		block, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return entries, nil
		} else if err != nil {
			return nil, err
		}
		found, rejects := block.Decode()
		if len(rejects) > 0 {
			return nil, &rejects[0]
		}
		for _, r := range found {
			entries = append(entries, r.Text)
		}
	}
}
