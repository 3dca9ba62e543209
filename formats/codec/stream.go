package codec

import (
	"archive/zip"
	"bufio"
	"compress/bzip2"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"
)

const (
	maxZstdWindow = 1 << 31 // zstd --long=31, the most that the zstd program writes
	maxXzDict     = 1 << 30
	readAhead     = 64 << 10
)

// zstdDecoders saves a corpus of many small files from allocating a window for each.
var zstdDecoders sync.Pool

// decompressor returns the expansion of all frames or members in r. Call done after the last read.
func decompressor(kind string, r io.Reader) (_ io.Reader, done func(), err error) {
	if kind == "zstd" {
		d, _ := zstdDecoders.Get().(*zstd.Decoder)
		if d == nil {
			// A concurrency of 1 starts no goroutine, so r is only read while we are. The
			// low-memory mode moves the whole window once per megabyte, which is ruinous for long ones.
			d, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false), zstd.WithDecoderMaxWindow(maxZstdWindow))
			if err != nil {
				return nil, nil, err
			}
		}
		return d, func() {
			if d.Reset(nil) == nil {
				zstdDecoders.Put(d)
			}
		}, d.Reset(wholeReads{r})
	}
	in := bufio.NewReaderSize(r, readAhead)
	switch kind {
	case "gzip":
		g := &gzipMembers{in: in}
		r, err = g, g.next()
	case "xz":
		r, err = newXzReader(in)
	default:
		r = bzip2.NewReader(in)
	}
	return r, func() {}, err
}

// wholeReads turns an end in the middle of a read into an error. The zstd decoder asks for exactly
// the bytes that it needs, but takes a cut within a frame's magic for a clean end.
type wholeReads struct{ r io.Reader }

func (w wholeReads) Read(p []byte) (int, error) {
	n, err := io.ReadFull(w.r, p)
	if err == io.ErrUnexpectedEOF {
		err = errCut
	}
	return n, err
}

var errCut = errors.Join(io.ErrUnexpectedEOF)

// gzipMembers reads every member. Like the gzip program, it allows zeros after one, which tapes
// and some uploaders add.
type gzipMembers struct {
	in     *bufio.Reader
	member gzip.Reader
}

func (g *gzipMembers) next() error {
	err := g.member.Reset(g.in)
	g.member.Multistream(false)
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (g *gzipMembers) Read(p []byte) (int, error) {
	n, err := g.member.Read(p)
	if err != io.EOF {
		return n, err
	}
	for {
		c, err := g.in.ReadByte()
		if err != nil {
			return n, err
		}
		if c != 0 {
			_ = g.in.UnreadByte() // It cannot fail after ReadByte.
			return n, g.next()
		}
	}
}

// xzReader checks that the data ends with a stream's footer. The library takes some cuts between
// blocks for a clean end.
type xzReader struct {
	*xz.Reader
	in *lastBytes
}

func newXzReader(r io.Reader) (io.Reader, error) {
	in := &lastBytes{r: r}
	x, err := xz.ReaderConfig{DictCap: maxXzDict}.NewReader(in)
	return xzReader{x, in}, err
}

func (x xzReader) Read(p []byte) (int, error) {
	n, err := x.Reader.Read(p)
	if err == io.EOF && x.in.last != [2]byte{'Y', 'Z'} {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// lastBytes remembers the last two bytes read that were not zero, since zeros may pad a stream.
type lastBytes struct {
	r    io.Reader
	last [2]byte
}

func (l *lastBytes) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	for _, c := range p[:n] {
		if c != 0 {
			l.last = [2]byte{l.last[1], c}
		}
	}
	return n, err
}

// unsupported words the errors that mean a valid file beyond our reach, and returns "" for others.
func unsupported(err error) string {
	_, largeDict := errors.AsType[*lzma.ErrDictSize](err)
	switch {
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return "the zstd data is damaged, or needs a window over the limit of 2 GiB"
	case errors.Is(err, zstd.ErrUnknownDictionary):
		return "the zstd data needs a dictionary; compress it again without -D"
	case largeDict:
		return "the xz data needs a dictionary over the limit of 1 GiB"
	case errors.Is(err, zip.ErrAlgorithm):
		return "the zip member's method is not stored, deflate, bzip2, xz or zstd; unzip it first"
	}
	return ""
}
