package rundir

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/cache"
	"github.com/flow/flow/internal/home"
)

// register notes under $FLOW_CACHE where a run folder is, so that its caches can be spared.
func register(dir string) error {
	registry, err := home.Dir("runs")
	if err != nil {
		return err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	// A cache that cannot be written to cannot be collected either.
	if os.MkdirAll(registry, 0o777) == nil {
		_ = atomicfile.WriteBytes(filepath.Join(registry, fmt.Sprintf("%.12x", sha256.Sum256([]byte(dir)))), []byte(dir))
	}
	return nil
}

// NeededCaches maps the key of each cache that an unfinished run has pinned to that run's folder.
// A run that cannot be read is an error, because its needs are unknown.
func NeededCaches() (map[string]string, error) {
	registry, err := home.Dir("runs")
	if err != nil {
		return nil, err
	}
	needed := map[string]string{}
	entries, _ := os.ReadDir(registry)
	for _, e := range entries {
		dir, err := os.ReadFile(filepath.Join(registry, e.Name()))
		if err != nil || atomicfile.IsTemp(e.Name()) {
			continue
		}
		f, err := Read(string(dir))
		if err != nil {
			return nil, fmt.Errorf("cannot tell which caches the run in %s needs: %w", dir, err)
		}
		for _, raw := range f.Pins {
			var pin cache.Pin
			if f.State != Finished && json.Unmarshal(raw, &pin) == nil && pin.Key != "" {
				needed[pin.Key] = f.Dir
			}
		}
	}
	return needed, nil
}
