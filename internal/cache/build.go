package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/flow/flow/formats/shards"
	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/dirlock"
	"github.com/flow/flow/internal/sealed"
)

// ShardBytes is the size at which a shard is finished. Tests lower it.
var ShardBytes int64 = 64 << 20

// Builder writes a cache in a temporary folder of its own and renames that when it is whole. Two
// builders of one cache never wait for each other, so a graph with several caches cannot deadlock
// against another process; the shards are the same whichever commits first.
type Builder struct {
	target  *Target
	columns []shards.Column
	dir     string
	unlock  func()
	ledger  *os.File
	parts   map[string]*Part
	current *Part
	shard   *shardFile
	// syncing makes finished shards durable while the next is being written. failed ends with its
	// first error.
	syncing *errgroup.Group
	failed  context.Context
}

// Begin starts a build, and takes over the finished shards of related caches and of interrupted
// builds. reused is told of each. The caller must call Close.
func (t *Target) Begin(ctx context.Context, columns []shards.Column, reused func(shards int)) (_ *Builder, err error) {
	b := &Builder{target: t, columns: columns, dir: atomicfile.TempName(t.Dir), parts: map[string]*Part{}}
	b.syncing, b.failed = errgroup.WithContext(context.Background())
	b.syncing.SetLimit(8)
	if err = os.MkdirAll(b.dir, 0o777); err == nil {
		b.unlock, err = dirlock.Wait(b.dir)
	}
	if err != nil {
		return nil, b.explain(err)
	}
	if b.ledger, err = createLedger(b.dir); err != nil {
		err = b.explain(err)
	} else {
		err = b.adopt(ctx, reused)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	b.sweep()
	return b, nil
}

func (b *Builder) sweep() {
	for _, dir := range b.target.builds() {
		if dir != b.dir && abandoned(dir) {
			_ = os.RemoveAll(dir)
		}
	}
}

func (b *Builder) part(key string) *Part {
	if b.parts[key] == nil {
		b.parts[key] = &Part{Key: key, Unfinished: true}
	}
	return b.parts[key]
}

// Has says for each part of the lineage whether the build can do without its items: it took the
// part over, or an earlier part is the same. Call it before StartPart.
func (b *Builder) Has() []bool {
	has := make([]bool, len(b.target.Lineage.Parts))
	if b.target.Lineage.ByPart {
		seen := map[string]bool{}
		for i, key := range b.target.partKeys {
			has[i], seen[key] = seen[key] || !b.part(key).Unfinished, true
		}
	}
	return has
}

// StartPart finishes the part before and begins the next. If the lineage is not ByPart there is only
// one, whatever its number. It returns how many of the part's first rows are stored already, which the
// caller must leave out; whole is true if that is all of them.
func (b *Builder) StartPart(part int) (stored int, whole bool, err error) {
	if err := b.finishShard(true); err != nil {
		return 0, false, err
	}
	p := b.part(b.target.partKeys[min(part, len(b.target.partKeys)-1)])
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
	p := b.current
	if p == nil {
		return nil
	}
	line := ledgerLine{Key: p.Key, Unfinished: !last}
	if shard := b.shard; shard != nil {
		if err := shard.end(); err != nil {
			return b.explain(err)
		}
		b.shard, line.Shards = nil, []Shard{shard.Shard}
		b.syncing.Go(shard.close)
	}
	if p.Shards, p.Unfinished = append(p.Shards, line.Shards...), !last; last {
		b.current = nil
	}
	if err := context.Cause(b.failed); err != nil {
		return b.explain(err)
	}
	return b.explain(b.record(line))
}

// explain names the cache, not its temporary folder.
func (b *Builder) explain(err error) error {
	if err == nil {
		return nil
	}
	fix := "choose another place with `dir` or FLOW_CACHE"
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		if err = errno; errno == syscall.ENOSPC || errno == syscall.EDQUOT || errno == syscall.EFBIG {
			fix = "make room and run again, which goes on from here, or " + fix
		}
	}
	return fmt.Errorf("cannot write the cache %s: %w; %s", b.target.Dir, err, fix)
}

// ErrEmpty is the error of committing a cache with no rows.
var ErrEmpty = errors.New("no rows")

// Commit finishes the cache and gives it its name. m has the fields that only the caller knows.
// extra adds further files to the folder.
func (b *Builder) Commit(m Manifest, extra func(dir string) error) (*Cache, error) {
	if err := b.finishShard(true); err != nil {
		return nil, err
	}
	t := b.target
	m.Key, m.Lineage, m.Columns = t.key, t.Lineage, b.columns
	for i, key := range t.partKeys {
		part := Part{Key: key, Shards: b.part(key).Shards}
		m.Parts = append(m.Parts, part)
		if t.Lineage.ByPart {
			m.SourceRows[i] = part.counts().Rows
		}
	}
	if !m.consistent() {
		b.parts = nil
		return nil, errors.New("the stages upstream gave other items than in an earlier build with the same key; " +
			"a stage must give the same results each time, or raise its revision")
	} else if m.Counts().Rows == 0 {
		return nil, ErrEmpty
	}
	if err := errors.Join(extra(b.dir), writeDatasetsFiles(b.dir, &m), b.syncing.Wait()); err != nil {
		return nil, b.explain(err)
	}
	if err := sealed.Write(filepath.Join(b.dir, manifestName), Format, m); err != nil {
		return nil, b.explain(err)
	}
	c, err := b.publish()
	if err == nil {
		b.parts = nil
		_ = os.Remove(filepath.Join(t.Dir, ledgerName))
		b.sweep()
	}
	return c, err
}

// publish renames the build, unless another has put the same cache there first.
func (b *Builder) publish() (*Cache, error) {
	t := b.target
	var err error
	for range 3 {
		var c *Cache
		unlock := lockBriefly(t.Dir)
		if c, _ = t.Find(); c == nil {
			err = b.replace(unlock != nil)
			c, _ = t.Find()
		}
		if unlock != nil {
			unlock()
		}
		if c != nil {
			return c, nil
		} else if err == nil {
			return nil, fmt.Errorf("another run has just put a different cache in %s; give each its own `dir`", t.Dir)
		}
	}
	return nil, err
}

func (b *Builder) replace(exists bool) error {
	if !exists {
		return b.explain(atomicfile.Rename(b.dir, b.target.Dir))
	}
	if err := Replaceable(b.target.Dir); err != nil {
		return err
	}
	return b.explain(atomicfile.ReplaceDir(b.dir, b.target.Dir))
}

// lockBriefly keeps two builders from replacing one folder at once, but does not wait long for a
// holder. It returns nil if there is no folder.
func lockBriefly(dir string) (unlock func()) {
	for range 200 {
		unlock, err := dirlock.Try(dir)
		if !errors.Is(err, dirlock.ErrHeld) {
			return unlock
		}
		time.Sleep(10 * time.Millisecond)
	}
	return func() {}
}

// Close ends a build. If it was not committed, its finished shards stay for the next to take over.
func (b *Builder) Close() {
	_ = b.syncing.Wait()
	_ = b.ledger.Close()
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
