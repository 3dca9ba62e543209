package train

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/model/weights"
)

const (
	formatVersion = 1
	manifestFile  = "trainer.json"
	optimizerFile = "optimizer.safetensors"
)

// manifest is the part of a checkpoint that is not tensors. It is written last.
type manifest struct {
	// DType is the source's, for the export.
	DType string `json:"dtype"`
	// Model says what was trained, in words that differ whenever the state would not fit.
	Model      string                 `json:"model"`
	Optimizer  string                 `json:"optimizer"`
	Updates    int                    `json:"updates"`
	MicroBatch int                    `json:"micro_batch"`
	LossScale  lossScaler             `json:"loss_scale"`
	Files      map[string]weights.Sum `json:"files"`
}

// envelope guards the manifest itself. Every format keeps it, so that a flipped digit in Format is not
// mistaken for a newer version.
type envelope struct {
	Format int             `json:"format"`
	State  json.RawMessage `json:"state"`
	XXH3   string          `json:"xxh3"`
}

func (e envelope) sum() (string, error) {
	text := bytes.NewBufferString(fmt.Sprintln(e.Format))
	if err := json.Compact(text, e.State); err != nil {
		return "", err
	}
	sum, err := weights.SumOf(text)
	return sum.XXH3, err
}

func (m *manifest) write(dir string, format int) (err error) {
	e := envelope{Format: format}
	if e.State, err = json.Marshal(m); err != nil {
		return err
	}
	if e.XXH3, err = e.sum(); err != nil {
		return err
	}
	return atomicfile.WriteJSON(filepath.Join(dir, manifestFile), e)
}

// Verify checks a checkpoint's files against their checksums. The error is a *DamagedError unless the
// checkpoint is whole but of a newer format, or cannot be read for another reason.
func Verify(dir string) error {
	_, err := verify(dir)
	return err
}

func verify(dir string) (*manifest, error) {
	path := filepath.Join(dir, manifestFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, damagedIfMissing(path, err)
	}
	var e envelope
	if json.Unmarshal(text, &e) != nil {
		return nil, &DamagedError{path, "it is not whole JSON"}
	}
	if sum, err := e.sum(); err != nil || sum != e.XXH3 {
		return nil, &DamagedError{path, "its content does not match its checksum"}
	}
	if e.Format > formatVersion {
		return nil, fmt.Errorf("%s has format %d, and this flow reads up to %d; use a newer flow", path, e.Format, formatVersion)
	}
	var m manifest
	if err := json.Unmarshal(e.State, &m); err != nil {
		return nil, &DamagedError{path, err.Error()}
	}
	for _, name := range slices.Sorted(maps.Keys(m.Files)) {
		if filepath.Base(name) != name {
			return nil, &DamagedError{path, fmt.Sprintf("it lists %q, which lies outside its folder", name)}
		}
		if err := verifyFile(filepath.Join(dir, name), m.Files[name]); err != nil {
			return nil, err
		}
	}
	return &m, nil
}

func verifyFile(path string, want weights.Sum) error {
	file, err := os.Open(path)
	if err != nil {
		return damagedIfMissing(path, err)
	}
	defer func() { _ = file.Close() }()
	got, err := weights.SumOf(file)
	switch {
	case err != nil:
		return err
	case got.Bytes != want.Bytes:
		return &DamagedError{path, fmt.Sprintf("it has %d bytes instead of %d", got.Bytes, want.Bytes)}
	case got != want:
		return &DamagedError{path, "its content does not match its checksum"}
	}
	return nil
}

func damagedIfMissing(path string, err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return &DamagedError{path, "it is missing"}
	}
	return err
}
