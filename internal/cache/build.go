package cache

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/flow/flow/formats/shards"
	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/dirlock"
	"github.com/flow/flow/internal/sealed"
)

// ShardBytes is the size at which a shard is finished. Tests lower it.
var ShardBytes int64 = 64 << 20

const (
	// ledgerDir, in a build's folder, has a file for each part that lists its finished shards.
	ledgerDir = "ledger"
	hostName  = "host"
)

// Builder writes a cache in a temporary folder of its own and renames that when it is whole. Two
// builders of one cache never wait for each other, so a graph with several caches cannot deadlock
// against another process; the shards are the same whichever commits first.
type Builder struct {
	target  *Target
	columns []shards.Column
	dir     string
	unlock  func()
	parts   map[string]*Part
	current *Part
	shard   *shardFile
	// closing syncs one finished shard while the next is being written.
	closing errgroup.Group
	failed  chan error
}

// Begin starts a build, and takes over the parts that Reusable promised and any other finished
// shards. The caller must call Close.
func (t *Target) Begin(columns []shards.Column, promised []bool) (*Builder, error) {
	b := &Builder{target: t, columns: columns, dir: atomicfile.TempName(t.Dir), parts: map[string]*Part{}, failed: make(chan error, 1)}
	b.closing.SetLimit(1)
	if err := os.MkdirAll(filepath.Join(b.dir, ledgerDir), 0o777); err != nil {
		return nil, fmt.Errorf("cannot write the cache %s: %w", t.Dir, errors.Unwrap(err))
	}
	var err error
	if b.unlock, err = dirlock.Wait(b.dir); err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	if err = os.WriteFile(filepath.Join(b.dir, ledgerDir, hostName), []byte(host), 0o666); err == nil {
		err = b.adopt(promised)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	for _, dir := range t.builds() {
		if dir != b.dir && Abandoned(dir) {
			_ = os.RemoveAll(dir)
		}
	}
	return b, nil
}

func (b *Builder) adopt(promised []bool) error {
	// Another process may rename its folder between the scan and the link, so look more than once.
	for range 4 {
		for key, f := range b.target.scan() {
			if old := b.parts[key]; old != nil && (!old.Unfinished || f.Unfinished) || !b.link(f) {
				continue
			}
			b.parts[key] = &f.Part
			if err := b.record(f.Part); err != nil {
				return err
			}
		}
		if b.kept(promised) {
			return nil
		}
	}
	return errors.New("a cache that this build was to reuse has just been removed, or the disk is full; run the command again")
}

func (b *Builder) link(f found) bool {
	for _, s := range f.Shards {
		to := filepath.Join(b.dir, s.File)
		if _, err := os.Stat(to); err != nil && atomicfile.Link(filepath.Join(f.dir, s.File), to) != nil {
			return false
		}
	}
	return true
}

// kept reports whether every promised part is here, or repeats an earlier one.
func (b *Builder) kept(promised []bool) bool {
	seen := map[string]bool{}
	for i, key := range b.target.partKeys {
		if p := b.parts[key]; b.target.Lineage.ByPart && promised[i] && !seen[key] && (p == nil || p.Unfinished) {
			return false
		}
		seen[key] = true
	}
	return true
}

func (b *Builder) record(p Part) error {
	return sealed.Write(filepath.Join(b.dir, ledgerDir, p.Key+".json"), Format, p)
}

// StartPart finishes the part before and begins the next. If the lineage is not ByPart there is only
// one, whatever its number. It returns how many of the part's first rows are stored already, which the
// caller must leave out; whole is true if that is all of them.
func (b *Builder) StartPart(part int) (stored int, whole bool, err error) {
	if err := b.finishShard(true); err != nil {
		return 0, false, err
	}
	key := b.target.partKeys[min(part, len(b.target.partKeys)-1)]
	p := b.parts[key]
	if p == nil {
		p = &Part{Key: key, Unfinished: true}
		b.parts[key] = p
	}
	if p.Unfinished {
		b.current = p
	}
	return p.counts().Rows, !p.Unfinished, nil
}

// Write adds a record batch to the current part.
func (b *Builder) Write(values []shards.Values, counts Counts) (err error) {
	if b.shard == nil {
		name := fmt.Sprintf("data-%s-%05d.arrow", b.current.Key[:16], len(b.current.Shards))
		if b.shard, err = createShard(filepath.Join(b.dir, name), b.columns); err != nil {
			return b.explain(err)
		}
	}
	if err := b.shard.write(values, counts); err != nil {
		return b.explain(err)
	}
	if b.shard.Bytes >= ShardBytes {
		return b.finishShard(false)
	}
	return nil
}

func (b *Builder) finishShard(last bool) error {
	if b.current == nil {
		return nil
	}
	shard := b.shard
	if shard != nil {
		if err := shard.end(); err != nil {
			return b.explain(err)
		}
		b.current.Shards = append(b.current.Shards, shard.Shard)
	}
	b.current.Unfinished = !last
	part := *b.current
	part.Shards = slices.Clone(part.Shards)
	if b.shard = nil; last {
		b.current = nil
	}
	b.closing.Go(func() (err error) {
		if shard != nil {
			err = errors.Join(shard.file.Sync(), shard.file.Close())
		}
		if err == nil {
			err = b.record(part)
		}
		if err != nil && len(b.failed) == 0 {
			b.failed <- err
		}
		return err
	})
	select {
	case err := <-b.failed:
		return b.explain(err)
	default:
		return nil
	}
}

// explain names the cache, not its temporary folder.
func (b *Builder) explain(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot write the cache %s: %w; make room, or choose another place with `dir` or FLOW_CACHE", b.target.Dir, err)
}

// ErrEmpty is the error of committing a cache with no rows.
var ErrEmpty = errors.New("no rows")

// Commit finishes the cache and gives it its name. m has the fields that only the caller knows.
// extra adds further files to the folder.
func (b *Builder) Commit(m Manifest, extra func(dir string) error) (*Cache, error) {
	if err := b.finishShard(true); err != nil {
		return nil, err
	}
	if err := b.closing.Wait(); err != nil {
		return nil, b.explain(err)
	}
	t := b.target
	m.Key, m.Lineage, m.Columns = t.key, t.Lineage, b.columns
	for i, key := range t.partKeys {
		part := Part{Key: key}
		if p := b.parts[key]; p != nil {
			part.Shards = p.Shards
		}
		m.Parts = append(m.Parts, part)
		if t.Lineage.ByPart {
			m.SourceRows[i] = part.counts().Rows
		}
	}
	if m.Counts().Rows == 0 {
		return nil, ErrEmpty
	}
	if err := errors.Join(extra(b.dir), writeDatasetsFiles(b.dir, &m)); err != nil {
		return nil, b.explain(err)
	}
	if err := sealed.Write(filepath.Join(b.dir, manifestName), Format, m); err != nil {
		return nil, b.explain(err)
	}
	if err := os.RemoveAll(filepath.Join(b.dir, ledgerDir)); err != nil {
		return nil, err
	}

	unlock, err := dirlock.Wait(filepath.Dir(t.Dir))
	if err != nil {
		return nil, err
	}
	defer unlock()
	if c, _ := t.Find(); c == nil {
		if err := Replaceable(t.Dir); err != nil {
			return nil, err
		}
		if err := atomicfile.ReplaceDir(b.dir, t.Dir); err != nil {
			return nil, b.explain(err)
		}
	}
	b.parts = nil
	return Open(t.Dir)
}

// Close ends a build. If it was not committed, its finished shards stay for the next to take over.
func (b *Builder) Close() {
	_ = b.closing.Wait()
	if b.shard != nil {
		_ = b.shard.file.Close()
		_ = os.Remove(b.shard.file.Name())
	}
	worthKeeping := false
	for _, p := range b.parts {
		worthKeeping = worthKeeping || len(p.Shards) > 0
	}
	if !worthKeeping {
		_ = os.RemoveAll(b.dir)
	}
	b.unlock()
}

// Abandoned reports whether no process is writing the temporary folder. A lock proves that only on
// the builder's own host, so a folder from elsewhere must also have been quiet for a day.
func Abandoned(dir string) bool {
	unlock, err := dirlock.Try(dir)
	if err != nil {
		return false
	}
	defer unlock()
	here, _ := os.Hostname()
	if host, err := os.ReadFile(filepath.Join(dir, ledgerDir, hostName)); err == nil && string(host) == here {
		return true
	}
	stat, err := os.Stat(dir)
	return err == nil && time.Since(stat.ModTime()) > 24*time.Hour
}
