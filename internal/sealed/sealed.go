// Package sealed stores a JSON value with a format version and a checksum, so that a changed digit
// is never taken for a true count and a newer layout is refused by name.
package sealed

import (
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

// Write creates or replaces the file at path in one step.
func Write(path string, format int, v any) error {
	content, err := json.Marshal(v)
	if err != nil {
		return err
	}
	data, err := json.Marshal(envelope{format, checksum(format, content), content})
	if err != nil {
		return err
	}
	return atomicfile.WriteBytes(path, append(data, '\n'))
}

// Read fills v from a file of the given format or an older one.
func Read(path string, format int, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var e envelope
	err = json.Unmarshal(data, &e)
	if e.Format > format {
		return Newer(path, e.Format, format)
	}
	if err != nil || checksum(e.Format, e.Content) != e.Checksum || json.Unmarshal(e.Content, v) != nil {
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
