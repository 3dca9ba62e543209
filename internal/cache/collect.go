package cache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/home"
)

// Collection says what Collect may remove.
type Collection struct {
	UnusedSince time.Time
	// Needed has the keys of caches to spare, built or not.
	Needed        []string
	KeepDownloads bool
	DryRun        bool
}

// Collected is what Collect removed. Bytes leaves out shards that a remaining cache shares.
type Collected struct {
	Removed []string `json:"removed"`
	Bytes   int64    `json:"bytes"`
}

// The names that internal/source gives its files. Its listings of servers stay: they are small, and
// a cache of remote files needs them offline.
var (
	downloadName = regexp.MustCompile(`^\.?(unhashed-)?[a-z0-9]+-[0-9a-f]{32,}[A-Z2-7]*(\.[0-9a-f]{8}[A-Z2-7]*\.(incomplete|incomplete\.tag|lock))?$`)
	statName     = regexp.MustCompile(`^\.?[0-9a-f]{32}\.json(\.tmp-\w+)?$`)
)

// Collect removes unused caches, interrupted builds, downloads and records of file hashes from
// $FLOW_CACHE. It goes by the names that flow gives, and leaves anything else.
func Collect(c Collection) (Collected, error) {
	k := collector{Collection: c, Collected: Collected{Removed: []string{}}, links: map[uint64]uint64{}, spared: map[string]bool{}}
	for _, key := range c.Needed {
		k.spared[key[:min(len(key), 16)]] = true
	}
	k.each("data", rootName, k.folder)
	k.each("stat", statName, k.file)
	if !c.KeepDownloads {
		k.each("downloads", downloadName, k.file)
	}
	return k.Collected, errors.Join(k.errs...)
}

type collector struct {
	Collection
	Collected
	spared map[string]bool
	// links counts, for each inode, the names that are gone. Only a dry run needs that.
	links map[uint64]uint64
	errs  []error
}

func (k *collector) each(folder string, names *regexp.Regexp, visit func(path string)) {
	dir, err := home.Dir(folder)
	if err != nil {
		k.errs = append(k.errs, err)
		return
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		k.errs = append(k.errs, err)
	}
	for _, e := range entries {
		if names.MatchString(e.Name()) && e.Type()&fs.ModeSymlink == 0 {
			visit(filepath.Join(dir, e.Name()))
		}
	}
}

func (k *collector) folder(dir string) {
	name := filepath.Base(dir)
	stat, err := os.Stat(filepath.Join(dir, manifestName))
	if err != nil {
		stat, err = os.Stat(dir)
	}
	switch {
	case err != nil || k.spared[rootName.FindStringSubmatch(name)[1]] || !stat.ModTime().Before(k.UnusedSince):
	case !atomicfile.IsTemp(name) && Replaceable(dir) == nil:
		k.remove(dir, atomicfile.RemoveDir)
	case atomicfile.IsTemp(name) && abandoned(dir):
		k.remove(dir, os.RemoveAll)
	}
}

// file goes by the time of the last read, since nothing else marks a use. A download that is still
// being written gets a day at least.
func (k *collector) file(path string) {
	since := k.UnusedSince
	if yesterday := time.Now().Add(-24 * time.Hour); filepath.Base(path)[0] == '.' && since.After(yesterday) {
		since = yesterday
	}
	var s unix.Stat_t
	if unix.Lstat(path, &s) == nil && s.Mode&unix.S_IFMT == unix.S_IFREG && max(s.Atim.Nano(), s.Mtim.Nano()) < since.UnixNano() {
		k.remove(path, os.Remove)
	}
}

func (k *collector) remove(path string, how func(string) error) {
	var freed int64
	if !k.DryRun {
		clear(k.links)
	}
	_ = filepath.WalkDir(path, func(file string, e fs.DirEntry, _ error) error {
		var s unix.Stat_t
		if e != nil && !e.IsDir() && unix.Lstat(file, &s) == nil {
			if k.links[s.Ino]++; k.links[s.Ino] == uint64(s.Nlink) { //nolint:unconvert // Its type differs between systems.
				freed += s.Size
			}
		}
		return nil
	})
	if !k.DryRun {
		if err := how(path); err != nil {
			k.errs = append(k.errs, err)
			return
		}
	}
	k.Removed, k.Bytes = append(k.Removed, path), k.Bytes+freed
}
