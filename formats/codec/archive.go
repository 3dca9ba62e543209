package codec

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/flate"
)

const tarBlock = 512

// member returns the name under which to walk an archive's entry, or false to pass it over.
func (w *walker) member(archive, entry string, regular bool) (string, bool) {
	// The name is only a label, but one with ".." could mislead whoever makes a path of it.
	entry = path.Clean("/" + strings.ReplaceAll(entry, `\`, "/"))
	name, base := archive+entry, path.Base(entry)
	var reason string
	switch {
	case strings.Contains(entry, "/__MACOSX/"), strings.HasPrefix(base, "._"), base == ".DS_Store":
		reason = "macOS metadata"
	case w.Keep != nil && !hasSuffix(plainName(name), archiveSuffixes) && !w.Keep(name[len(w.root)+1:]):
		reason = "not chosen"
	case !regular:
		reason = "link or device"
	default:
		return name, true
	}
	if w.LeftOut != nil {
		w.LeftOut(name, reason)
	}
	return "", false
}

// walkTar reads to the end of the data, past an end marker: `cat a.tar b.tar` loses nothing.
func (w *walker) walkTar(f File, depth int) error {
	block := make([]byte, tarBlock)
	for {
		n, err := io.ReadFull(f.Data, block)
		zeros := len(bytes.TrimLeft(block[:n], "\x00")) == 0
		switch {
		case zeros && (err == io.EOF || err == io.ErrUnexpectedEOF):
			return nil
		case err != nil:
			return damaged(f.Name, "tar", err)
		case !zeros:
			if err := w.walkOneTar(f.Name, io.MultiReader(bytes.NewReader(block), f.Data), depth); err != nil {
				return err
			}
		}
	}
}

func (w *walker) walkOneTar(name string, r io.Reader, depth int) error {
	tail := &trailingZeros{r: r}
	archive := tar.NewReader(tail)
	for {
		tail.count = 0
		h, err := archive.Next()
		// The library also reports a clean end where the data stops between two headers.
		if err == io.EOF && tail.count >= 2*tarBlock {
			return nil
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return damaged(name, "tar", err)
		}
		if h.Typeflag == tar.TypeDir || h.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if member, ok := w.member(name, h.Name, h.Typeflag == tar.TypeReg || h.Typeflag == tar.TypeGNUSparse); ok {
			err = w.descend(member, "tar", archive, depth)
		} else {
			_, err = io.Copy(io.Discard, &layer{r: archive, w: w, name: name, kind: "tar", depth: depth + 1})
		}
		if err != nil {
			return err
		}
	}
}

// trailingZeros counts the zeros at the end of what has been read.
type trailingZeros struct {
	r     io.Reader
	count int
}

func (t *trailingZeros) Read(p []byte) (int, error) {
	n, err := t.r.Read(p)
	kept := len(bytes.TrimRight(p[:n], "\x00"))
	if kept > 0 {
		t.count = 0
	}
	t.count += n - kept
	return n, err
}

func (w *walker) walkZip(f File, depth int) error {
	file, size, err := f.Seekable()
	if err != nil {
		if isSettled(err) {
			return err
		}
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	defer func() { _ = file.Close() }()
	if depth == 0 {
		w.consumed = size
	}
	archive, err := zip.NewReader(file, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return fmt.Errorf("%s: the zip archive has no valid index at its end; it is cut short or damaged, so fetch it again", f.Name)
	}
	archive.RegisterDecompressor(zip.Deflate, flate.NewReader)
	for method, kind := range map[uint16]string{12: "bzip2", 93: "zstd", 95: "xz"} {
		archive.RegisterDecompressor(method, func(r io.Reader) io.ReadCloser { return &zipMethod{kind: kind, packed: r} })
	}
	entries := slices.Clone(archive.File)
	slices.SortStableFunc(entries, func(a, b *zip.File) int { return strings.Compare(a.Name, b.Name) })
	if slices.ContainsFunc(entries, isOfficePart) {
		return fmt.Errorf("%s: this is a spreadsheet or an office document; export it as CSV or text", f.Name)
	}
	for _, entry := range entries {
		if entry.Mode().IsDir() || strings.HasSuffix(entry.Name, `\`) {
			continue
		}
		name, ok := w.member(f.Name, entry.Name, entry.Mode().IsRegular())
		if !ok {
			continue
		}
		if entry.Flags&1 != 0 {
			return fmt.Errorf("%s: the zip member is encrypted; unzip it first", name)
		}
		r, err := entry.Open()
		if err != nil {
			return damaged(name, "zip", err)
		}
		err = w.descend(name, "zip", r, depth)
		_ = r.Close() // Reading has reported whatever Close could.
		if err != nil {
			return err
		}
	}
	return nil
}

func isOfficePart(f *zip.File) bool {
	return f.Name == "[Content_Types].xml" || f.Name == "META-INF/manifest.xml"
}

// zipMethod opens a codec at the first read, since archive/zip takes no error from the opening.
type zipMethod struct {
	kind          string
	packed, plain io.Reader
	done          func()
}

func (z *zipMethod) Read(p []byte) (int, error) {
	if z.plain == nil {
		plain, done, err := decompressor(z.kind, z.packed)
		if err != nil {
			return 0, err
		}
		z.plain, z.done = plain, done
	}
	return z.plain.Read(p)
}

func (z *zipMethod) Close() error {
	if z.done != nil {
		z.done()
	}
	return nil
}
