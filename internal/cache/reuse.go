package cache

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/flow/flow/internal/atomicfile"
)

// found is a part, or its first shards, that another folder holds.
type found struct {
	Part
	dir string
}

func (p Part) longerThan(other Part) bool {
	return other.Unfinished && (!p.Unfinished || len(p.Shards) > len(other.Shards))
}

// Reusable counts the parts that other caches and interrupted builds hold whole, if their records
// are true. Only a build checks that.
func (t *Target) Reusable() (n int) {
	whole := map[string]bool{}
	for _, f := range t.scan() {
		whole[f.Key] = whole[f.Key] || !f.Unfinished
	}
	for _, key := range t.partKeys {
		if whole[key] {
			n++
		}
	}
	return n
}

// scan lists every copy of the target's parts.
func (t *Target) scan() (copies []found) {
	wanted := map[string]bool{}
	for _, key := range t.partKeys {
		wanted[key] = true
	}
	for _, dir := range t.relatives() {
		parts := readLedger(dir)
		if c, err := Open(dir); err == nil {
			parts = c.Parts
		}
		for _, p := range parts {
			if wanted[p.Key] {
				copies = append(copies, found{p, dir})
			}
		}
	}
	return copies
}

// relatives lists the folders that may hold parts of the target.
func (t *Target) relatives() []string {
	dirs := append(t.builds(), t.Dir)
	entries, _ := os.ReadDir(t.root)
	for _, e := range entries {
		dir := filepath.Join(t.root, e.Name())
		if strings.HasPrefix(strings.TrimPrefix(e.Name(), "."), t.recipe) && dir != t.Dir && !atomicfile.IsTempOf(e.Name(), t.Dir) {
			dirs = append(dirs, dir)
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

// adopt takes over the longest sound copy of each part. A folder that is renamed or removed
// meanwhile only costs the work of building its parts again.
func (b *Builder) adopt(ctx context.Context, progress func(shards int)) error {
	for _, f := range b.target.scan() {
		p := b.part(f.Key)
		if !f.longerThan(*p) || !startsWith(f.Shards, p.Shards) {
			continue
		}
		line := ledgerLine{Key: f.Key, Unfinished: f.Unfinished}
		for _, s := range f.Shards[len(p.Shards):] {
			if err := ctx.Err(); err != nil {
				return err
			}
			if !b.link(f.dir, s) {
				line.Unfinished = true
				break
			}
			line.Shards = append(line.Shards, s)
			progress(1)
		}
		p.Shards, p.Unfinished = append(p.Shards, line.Shards...), line.Unfinished
		if err := b.record(line); err != nil {
			return b.explain(err)
		}
	}
	return nil
}

func startsWith(all, first []Shard) bool {
	for i, s := range first {
		if i >= len(all) || all[i].Checksum != s.Checksum {
			return false
		}
	}
	return true
}

// link checks a shard under its new name, which nobody else can change. It syncs it too, because a
// builder that was killed may not have.
func (b *Builder) link(dir string, s Shard) bool {
	to := filepath.Join(b.dir, s.File)
	if !shardName.MatchString(s.File) || atomicfile.Link(filepath.Join(dir, s.File), to) != nil {
		return false
	}
	f, err := os.Open(to)
	if err == nil {
		err = errors.Join(s.verify(b.dir), f.Sync(), f.Close())
	}
	if err != nil {
		_ = os.Remove(to)
	}
	return err == nil
}
