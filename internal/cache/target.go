package cache

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/home"
	"github.com/flow/flow/internal/sealed"
	"github.com/flow/flow/pipeline"
)

// Root returns the folder of the caches that have no `dir`.
func Root() (string, error) { return home.Dir("data") }

// InRoot returns where a cache from another Root would be in this one.
func InRoot(dir string) string {
	root, _ := Root()
	return filepath.Join(root, filepath.Base(dir))
}

// Pin is how a run records a cache that it needs.
type Pin struct {
	Dir string `json:"cache_dir"`
	Key string `json:"cache_key"`
}

// Target is a cache that a graph asks for, built or not.
type Target struct {
	Dir     string
	Lineage pipeline.Lineage

	key string
	// recipe is the start of the names of all caches in Root that differ only in their input files.
	recipe   string
	root     string
	partKeys []string
}

// NewTarget places a cache in dir, or under Root if dir is empty.
func NewTarget(dir string, lineage pipeline.Lineage) (*Target, error) {
	root, err := Root()
	if err != nil {
		return nil, err
	}
	t := &Target{Dir: filepath.Clean(dir), Lineage: lineage, key: lineage.Hash(), root: root}
	t.recipe = pipeline.Lineage{Lines: lineage.Lines}.Hash()[:8] + "-"
	if dir == "" {
		t.Dir = filepath.Join(root, t.recipe+t.key[:16])
	} else if stat, err := os.Lstat(t.Dir); err == nil && stat.Mode()&os.ModeSymlink != 0 {
		// The folder is replaced by a rename, which would otherwise replace the link.
		if t.Dir, err = filepath.EvalSymlinks(t.Dir); err != nil {
			return nil, err
		}
	}
	t.partKeys = []string{t.key}
	if lineage.ByPart {
		t.partKeys = make([]string, len(lineage.Parts))
		for i := range t.partKeys {
			t.partKeys[i] = lineage.PartHash(i)
		}
	}
	return t, nil
}

// Key returns the key that the cache must have.
func (t *Target) Key() string { return t.key }

// Find returns the cache if it is built. Otherwise the error says why the folder does not serve, or
// is nil if it is merely absent or of another key.
func (t *Target) Find() (*Cache, error) {
	c, err := Open(t.Dir)
	if errors.Is(err, ErrNoCache) || err == nil && c.Key != t.key {
		return nil, nil
	}
	if err == nil {
		err = c.Present()
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// found is a part that another folder holds.
type found struct {
	Part
	dir string
}

// Reusable says for each part of the lineage whether it need not be built: another cache or an
// interrupted build has it, or an earlier part is the same.
func (t *Target) Reusable() []bool {
	has := make([]bool, len(t.Lineage.Parts))
	if !t.Lineage.ByPart {
		return has
	}
	seen := map[string]bool{}
	for key, f := range t.scan() {
		seen[key] = !f.Unfinished
	}
	for i, key := range t.partKeys {
		has[i], seen[key] = seen[key], true
	}
	return has
}

// scan finds the most complete sound copy of each of the target's parts.
func (t *Target) scan() map[string]found {
	best := map[string]found{}
	wanted := map[string]bool{}
	for _, key := range t.partKeys {
		wanted[key] = true
	}
	for _, dir := range t.relatives() {
		for _, p := range partsIn(dir) {
			old, have := best[p.Key]
			better := !have || old.Unfinished && (!p.Unfinished || len(p.Shards) > len(old.Shards))
			if wanted[p.Key] && better && p.sound(dir) {
				best[p.Key] = found{p, dir}
			}
		}
	}
	return best
}

func (p Part) sound(dir string) bool {
	for _, s := range p.Shards {
		if !shardName.MatchString(s.File) || s.verify(dir) != nil {
			return false
		}
	}
	return true
}

// relatives lists the folders that may hold parts of the target.
func (t *Target) relatives() []string {
	dirs := append(t.builds(), t.Dir)
	entries, _ := os.ReadDir(t.root)
	for _, e := range entries {
		if strings.HasPrefix(strings.TrimPrefix(e.Name(), "."), t.recipe) {
			dirs = append(dirs, filepath.Join(t.root, e.Name()))
		}
	}
	return dirs
}

// builds lists the target's temporary folders, live or abandoned.
func (t *Target) builds() (dirs []string) {
	parent := filepath.Dir(t.Dir)
	entries, _ := os.ReadDir(parent)
	for _, e := range entries {
		if atomicfile.IsTempOf(e.Name(), t.Dir) {
			dirs = append(dirs, filepath.Join(parent, e.Name()))
		}
	}
	return dirs
}

// partsIn reads a finished cache's manifest, or else a build's ledgers.
func partsIn(dir string) (parts []Part) {
	if c, err := Open(dir); err == nil {
		return c.Parts
	}
	entries, _ := os.ReadDir(filepath.Join(dir, ledgerDir))
	for _, e := range entries {
		var p Part
		if sealed.Read(filepath.Join(dir, ledgerDir, e.Name()), Format, &p) == nil {
			parts = append(parts, p)
		}
	}
	return parts
}
