package libtorch

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/flow/flow/internal/atomicfile"
)

const (
	recordFormat = 1
	setupRecord  = "setup.json"  // what `flow setup` chose
	pythonRecord = "python.json" // what the interpreter answered
	// doneMarker is written last into an install's folder. A conda prefix cannot be renamed, so
	// this, and not its name, is what commits it.
	doneMarker = "flow-installed"
)

type record struct {
	Format int    `json:"format"`
	Root   string `json:"root"`
}

func (s *search) remember(name string, found Install) error {
	if err := os.MkdirAll(s.dir, 0o777); err != nil {
		return err
	}
	return atomicfile.WriteJSON(filepath.Join(s.dir, name), record{recordFormat, filepath.Dir(found.Lib)})
}

// recall returns the remembered folder, or none if the record is absent or damaged.
func (s *search) recall(name string) ([]string, error) {
	path := filepath.Join(s.dir, name)
	var r record
	if data, err := os.ReadFile(path); err != nil || json.Unmarshal(data, &r) != nil {
		return nil, nil
	}
	if r.Format > recordFormat {
		return nil, fmt.Errorf("%s was written by a newer flow (format %d); upgrade flow or delete that file", path, r.Format)
	}
	if r.Root == "" {
		return nil, nil
	}
	return []string{r.Root}, nil
}

// finished lists flow's own complete installs whose names start with version, the pinned one first.
func (s *search) finished(version string) []string {
	entries, _ := os.ReadDir(s.dir)
	var pinned, others []string
	for _, e := range entries {
		dir := filepath.Join(s.dir, e.Name())
		switch {
		case !strings.HasPrefix(e.Name(), version) || !exists(filepath.Join(dir, doneMarker)):
		case strings.HasPrefix(e.Name(), Pinned+"-"):
			pinned = append(pinned, dir)
		default:
			others = append(others, dir)
		}
	}
	return slices.Concat(pinned, others)
}
