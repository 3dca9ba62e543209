// Package sealed stores a JSON value with a format version and a checksum, so that a changed digit
// is never taken for a true count and a newer layout is refused by name.
package sealed

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/zeebo/xxh3"

	"github.com/flow/flow/internal/atomicfile"
)

// Errors of Read, besides those of the file system.
var (
	ErrDamaged = errors.New("damaged")
	ErrNewer   = errors.New("written by a newer flow")
)

type envelope struct {
	Format   int             `json:"format"`
	Checksum string          `json:"xxh3"`
	Content  json.RawMessage `json:"content"`
}

// Marshal returns v as one line, with its end.
func Marshal(format int, v any) ([]byte, error) {
	content, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(envelope{format, checksum(format, content), content})
	return append(data, '\n'), err
}

// Write creates or replaces the file at path in one step.
func Write(path string, format int, v any) error {
	data, err := Marshal(format, v)
	if err != nil {
		return err
	}
	return atomicfile.WriteBytes(path, data)
}

// Read fills v from a file of the given format or an older one.
func Read(path string, format int, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return Unmarshal(path, data, format, v)
}

// Unmarshal is Read for data from the file at path.
func Unmarshal(path string, data []byte, format int, v any) error {
	var e envelope
	err := json.Unmarshal(data, &e)
	if e.Format > format {
		return Newer(path, e.Format, format)
	}
	// A file that was only indented anew by an editor is not damaged.
	var content bytes.Buffer
	if err != nil || json.Compact(&content, e.Content) != nil ||
		checksum(e.Format, content.Bytes()) != e.Checksum || json.Unmarshal(e.Content, v) != nil {
		return fmt.Errorf("%s is %w", path, ErrDamaged)
	}
	return nil
}

// Newer returns the refusal of a file whose format is past the one that this build knows.
func Newer(path string, found, known int) error {
	return fmt.Errorf("%s was %w (format %d; this one reads up to %d); upgrade flow", path, ErrNewer, found, known)
}

func checksum(format int, content []byte) string {
	return fmt.Sprintf("%016x", xxh3.HashSeed(content, uint64(format)))
}
