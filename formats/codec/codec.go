// Package codec turns a compressed file or an archive into the plain files that it holds,
// choosing by magic bytes. It streams, and never writes a member to a path. It knows nothing of
// the records in those files.
package codec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/flow/flow/internal/home"
)

const (
	// DefaultMaxExpansion is how many times its own size a file may expand to. Text reaches
	// about 5, repetitive logs about 100.
	DefaultMaxExpansion = 1000
	// freeExpansion is allowed to any file, because small files can have very high ratios.
	freeExpansion = 256 << 20
	// maxLayers bounds codecs and archives within each other; a .tar.gz has two.
	maxLayers = 8
)

// File is a named stream of bytes.
type File struct {
	Name string
	Data io.Reader
	// Path, if set, is a local file with the same bytes as Data.
	Path string
}

// Seekable returns the whole content as a file, for formats that keep their index at the end,
// with its size. Without a Path it copies Data to a file under $FLOW_CACHE that has no name,
// so that closing it, or being killed, frees the space.
func (f File) Seekable() (*os.File, int64, error) {
	if f.Path != "" {
		if info, err := os.Stat(f.Path); err == nil && info.Mode().IsRegular() {
			file, err := os.Open(f.Path)
			return file, info.Size(), err
		}
	}
	dir, err := home.Dir("tmp")
	if err == nil {
		err = os.MkdirAll(dir, 0o777)
	}
	if err != nil {
		return nil, 0, err
	}
	file, err := os.CreateTemp(dir, "spool-")
	if err != nil {
		return nil, 0, err
	}
	var size int64
	if err = os.Remove(file.Name()); err == nil {
		size, err = io.Copy(file, f.Data)
	}
	if err != nil {
		_ = file.Close()
		return nil, 0, err
	}
	return file, size, nil
}

// Options adjust a Walk. The zero value keeps every member.
type Options struct {
	// Keep chooses members by their path within the outermost archive. Members that are named
	// like archives are entered without asking.
	Keep func(member string) bool
	// LeftOut hears of each member that is passed over, and why.
	LeftOut func(name, reason string)
	// MaxExpansion replaces DefaultMaxExpansion.
	MaxExpansion int64
}

// Walk calls visit for each plain file in f: f itself, what it decompresses to (under the same
// name), or each member of an archive (named archive/member). Tar members come in the archive's
// order, zip members by name. Only a file that passes unchanged keeps its Path. Every error about
// content names the file, those from reading Data too.
func Walk(f File, opt Options, visit func(File) error) error {
	if opt.MaxExpansion <= 0 {
		opt.MaxExpansion = DefaultMaxExpansion
	}
	w := &walker{Options: opt, root: f.Name, visit: visit}
	f.Data = &source{f.Data, &w.consumed}
	return w.walk(f, 0)
}

type walker struct {
	Options
	root     string
	visit    func(File) error
	consumed int64                // bytes of the outermost file
	expanded [maxLayers + 1]int64 // bytes put out at each depth
}

func (w *walker) walk(f File, depth int) error {
	head := make([]byte, HeadSize)
	n, err := io.ReadFull(f.Data, head)
	if err != nil && err != io.EOF && err != io.ErrUnexpectedEOF {
		return err
	}
	head = head[:n]
	f.Data = io.MultiReader(bytes.NewReader(head), f.Data)
	kind := Identify(head)
	switch {
	case kind == "":
		if err := CheckPlain(f.Name, head); err != nil {
			return err
		}
		if depth == 0 && isCut(f.Name, head) {
			return fmt.Errorf("%s: the file has only %d bytes; it is cut short, so fetch it again", f.Name, n)
		}
		return w.visit(f)
	case depth == maxLayers:
		return fmt.Errorf("%s: more than %d layers of archives and compression, which is the limit", f.Name, maxLayers)
	case kind == "tar":
		return w.walkTar(f, depth)
	case kind == "zip":
		return w.walkZip(f, depth)
	}
	r, done, err := decompressor(kind, f.Data)
	if err != nil {
		return damaged(f.Name, kind, err)
	}
	defer done()
	return w.descend(f.Name, kind, r, depth)
}

// descend walks what a codec or an archive put out, and then reads it to its end, where its
// checksum is.
func (w *walker) descend(name, kind string, r io.Reader, depth int) error {
	inner := &layer{r: r, w: w, name: name, kind: kind, depth: depth + 1}
	if err := w.walk(File{Name: name, Data: inner}, depth+1); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, inner)
	return err
}

// settled marks an error that is already worded, so that outer layers pass it on unchanged.
type settled struct{ error }

func (e settled) Unwrap() error { return e.error }

func isSettled(err error) bool {
	_, ok := errors.AsType[settled](err)
	return ok
}

func damaged(name, kind string, err error) error {
	switch {
	case isSettled(err):
		return err
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return settled{fmt.Errorf("%s: the %s data ends early; the file is cut short, so fetch it again", name, kind)}
	}
	if reason := unsupported(err); reason != "" {
		return settled{fmt.Errorf("%s: %s", name, reason)}
	}
	return settled{fmt.Errorf("%s: the %s data is damaged (%s); fetch the file again", name, kind, err.Error())}
}

// source counts the outermost file's bytes, and keeps a failure to read it from being called damage.
type source struct {
	r     io.Reader
	count *int64
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	*s.count += int64(n)
	if err != nil && err != io.EOF && !isSettled(err) {
		err = settled{err}
	}
	return n, err
}

// layer words the errors of a codec or member, and holds it to the expansion limit.
type layer struct {
	r          io.Reader
	w          *walker
	name, kind string
	depth      int
	err        error
}

func (l *layer) Read(p []byte) (n int, err error) {
	if l.err != nil {
		return 0, l.err
	}
	n, l.err = l.r.Read(p)
	if l.err != nil && l.err != io.EOF {
		l.err = damaged(l.name, l.kind, l.err)
	}
	l.w.expanded[l.depth] += int64(n)
	if (l.w.expanded[l.depth]-freeExpansion)/l.w.MaxExpansion > l.w.consumed {
		l.err = settled{fmt.Errorf("%s: expands to over %d times its size; if that is right, raise decompress.max_expansion", l.name, l.w.MaxExpansion)}
	}
	return n, l.err
}
