package download

import (
	"context"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/flow/flow/internal/atomicfile"
)

// partial is an unfinished download, in a hidden file beside its final path.
type partial struct {
	path, name string
	file       *os.File
	size       int64
	// validator names the version that the bytes belong to. It is kept in name.tag.
	validator string
	// lock is nil where the file system has none; name is then unique, and never resumed.
	lock *flock.Flock
}

// claim waits until no other process of this host is downloading path, and opens what an earlier
// one left. Each host has a name of its own, since on Lustre and some NFS a lock binds only one.
func claim(ctx context.Context, path string) (*partial, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	owner := crc32.ChecksumIEEE(fmt.Append(nil, host, os.Getuid()))
	stem := filepath.Join(filepath.Dir(path), fmt.Sprintf(".%s.%08x", filepath.Base(path), owner))
	p := &partial{path: path, name: stem + ".incomplete", lock: flock.New(stem + ".lock")}
	if locked, _ := p.lock.TryLockContext(ctx, 50*time.Millisecond); !locked {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		p.name, p.lock = stem+rand.Text()[:12]+".incomplete", nil
	}
	var err error
	if p.file, err = os.OpenFile(p.name, os.O_RDWR|os.O_CREATE, 0o666); err != nil {
		p.release()
		return nil, err
	}
	if info, err := p.file.Stat(); err == nil {
		p.size = info.Size()
	}
	tag, _ := os.ReadFile(p.name + ".tag")
	p.validator = string(tag)
	return p, nil
}

// reset empties the file before it writes the tag, so that old bytes never bear a new one.
func (p *partial) reset(validator string) error {
	if err := p.file.Truncate(0); err != nil {
		return err
	}
	p.size, p.validator = 0, validator
	return os.WriteFile(p.name+".tag", []byte(validator), 0o666)
}

func (p *partial) append(data []byte) error {
	n, err := p.file.WriteAt(data, p.size)
	p.size += int64(n)
	return err
}

func (p *partial) commit() error {
	if err := p.file.Sync(); err != nil {
		return err
	}
	if err := atomicfile.Rename(p.name, p.path); err != nil && !exists(p.path) {
		return err
	}
	return nil
}

// release keeps only what a later download could go on from.
func (p *partial) release() {
	_ = p.file.Close()
	done := exists(p.path)
	if done || p.size == 0 || p.lock == nil {
		_ = os.Remove(p.name)
		_ = os.Remove(p.name + ".tag")
	}
	if p.lock != nil {
		if done { // only now can no process write under it again
			_ = os.Remove(p.lock.Path())
		}
		_ = p.lock.Unlock()
	}
}
