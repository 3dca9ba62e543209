package cache

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/flow/flow/internal/home"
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
	for _, name := range []string{stateName, infoName, TokenizerDir} {
		if err == nil && (name != TokenizerDir || c.Tokenizer != "") {
			_, err = os.Stat(filepath.Join(t.Dir, name))
		}
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}
