// Package atomicfile writes files and folders so that a reader, or a rerun after a crash, sees the
// old content or the new and never a part: a unique temporary name, a sync, then a rename.
package atomicfile

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const marker = ".tmp-"

var tempName = regexp.MustCompile(`^\..+\.tmp-[A-Z2-7]{12}$`)

// TempName returns an unused hidden name beside path. It is random, not locked, because on some
// network file systems a lock succeeds for everyone.
func TempName(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+marker+rand.Text()[:12])
}

// IsTemp reports whether the base name came from TempName.
func IsTemp(name string) bool {
	return tempName.MatchString(name)
}

// IsTempOf reports whether the base name came from TempName(path).
func IsTempOf(name, path string) bool {
	return strings.HasPrefix(name, "."+filepath.Base(path)+marker)
}

// Write creates or replaces path with what fill writes. If fill fails, nothing changes.
func Write(path string, fill func(io.Writer) error) error {
	temp := TempName(path)
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return renamed(err, temp, path)
	}
	w := bufio.NewWriterSize(f, 256<<10)
	if err = fill(w); err == nil {
		err = w.Flush()
	}
	if err == nil {
		err = f.Sync()
	}
	if closed := f.Close(); err == nil {
		err = closed
	}
	if err == nil {
		err = Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return renamed(err, temp, path)
}

// WriteBytes creates or replaces path with data.
func WriteBytes(path string, data []byte) error {
	return Write(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// WriteJSON creates or replaces path with v as indented JSON.
func WriteJSON(path string, v any) error {
	return Write(path, func(w io.Writer) error {
		enc := json.NewEncoder(w)
		enc.SetIndent("", "  ")
		enc.SetEscapeHTML(false)
		return enc.Encode(v)
	})
}

// Copy creates or replaces the file at to with the content of from.
func Copy(from, to string) error {
	f, err := os.Open(from)
	if err != nil {
		return err
	}
	defer f.Close()
	return Write(to, func(w io.Writer) error {
		_, err := io.Copy(w, f)
		return err
	})
}

// Link gives the file at from a second name, or copies it where the file system cannot.
func Link(from, to string) error {
	if os.Link(from, to) == nil {
		return nil
	}
	return Copy(from, to)
}

// Rename moves from to to, and syncs the folder so that the move outlives a power cut.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	// Some network file systems cannot sync a folder; the rename itself has succeeded.
	_ = dir.Sync()
	return dir.Close()
}

// ReplaceDir moves the finished folder from to the name to, and removes what stood there.
func ReplaceDir(from, to string) error {
	old := TempName(to)
	if err := os.Rename(to, old); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := Rename(from, to); err != nil {
		_ = os.Rename(old, to)
		return err
	}
	return os.RemoveAll(old)
}

// WriteDir creates or replaces the folder at path with the one that fill writes.
func WriteDir(path string, fill func(temp string) error) error {
	temp := TempName(path)
	err := os.MkdirAll(temp, 0o777)
	if err == nil {
		err = fill(temp)
	}
	if err == nil {
		err = ReplaceDir(temp, path)
	}
	if err != nil {
		_ = os.RemoveAll(temp)
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

// Sweep removes what interrupted writes left in dir. The caller must be the only writer there.
func Sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if IsTemp(e.Name()) {
			_ = os.RemoveAll(filepath.Join(dir, e.Name()))
		}
	}
}

// RemoveDir removes a folder without ever leaving a part of it under its own name.
func RemoveDir(path string) error {
	old := TempName(path)
	if err := os.Rename(path, old); err != nil {
		return err
	}
	return os.RemoveAll(old)
}

// renamed makes an error speak of the file that the user knows, not of its temporary name.
func renamed(err error, temp, path string) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok && pathErr.Path == temp {
		pathErr.Path = path
	}
	return err
}
