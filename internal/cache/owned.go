package cache

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/sealed"
)

// rootName matches a cache under Root, or a temporary folder of one, and holds the start of its key.
var rootName = regexp.MustCompile(`^\.?[0-9a-f]{8}-([0-9a-f]{16})(\.tmp-\w+)?$`)

var ownNames = []string{manifestName, stateName, infoName, TokenizerDir, ledgerName, suspectName}

// Replaceable returns an error unless dir is absent, empty, or holds only what flow wrote there.
func Replaceable(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if _, err = Open(dir); errors.Is(err, sealed.ErrNewer) {
		return err
	}
	// Other programs write state.json and flow.json too, but none names a folder or a shard as we do.
	ours := err == nil || rootName.MatchString(filepath.Base(dir)) ||
		slices.ContainsFunc(entries, func(e os.DirEntry) bool { return shardName.MatchString(e.Name()) })
	for _, e := range entries {
		name := e.Name()
		if name != ".DS_Store" && (!ours || !shardName.MatchString(name) && !slices.Contains(ownNames, name)) {
			return fmt.Errorf("%s holds %q, which flow did not write, so flow will not replace or remove the folder", dir, name)
		}
	}
	return nil
}

// Writable returns an error if a build could not take the target's folder once it is done.
func (t *Target) Writable() error {
	if err := Replaceable(t.Dir); err != nil {
		return fmt.Errorf("%w; move that away, or choose another folder", err)
	}
	var own, parent unix.Stat_t
	if unix.Stat(t.Dir, &own) == nil && unix.Stat(filepath.Dir(t.Dir), &parent) == nil && own.Dev != parent.Dev {
		return fmt.Errorf("%s is a mount point, which cannot be replaced in one step; name a folder inside it", t.Dir)
	}
	return nil
}

// Remove deletes a cache, but nothing that flow did not write.
func Remove(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	if _, err := Open(dir); errors.Is(err, ErrNoCache) {
		return err
	}
	if err := Replaceable(dir); err != nil {
		return err
	}
	return atomicfile.RemoveDir(dir)
}
