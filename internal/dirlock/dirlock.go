// Package dirlock holds advisory locks on folders. A lock ends with its process, so a kill leaves
// nothing to clean up. Some network file systems grant every lock or none: callers must stay correct
// then.
package dirlock

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// ErrHeld means that someone else has the lock.
var ErrHeld = errors.New("in use by another process")

// Try locks a folder, or returns ErrHeld.
func Try(dir string) (unlock func(), err error) { return lock(dir, unix.LOCK_EX|unix.LOCK_NB) }

// Wait locks a folder, waiting for its holder.
func Wait(dir string) (unlock func(), err error) { return lock(dir, unix.LOCK_EX) }

func lock(dir string, how int) (func(), error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(f.Fd()), how)
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		_ = f.Close()
		return nil, ErrHeld
	}
	return func() { _ = f.Close() }, nil
}
