package records

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"
)

// splitter finds the first record in data. It returns how many bytes that takes, or 0 if it must
// see more, and the record's extent within them, which is empty if they hold none. With atEnd it
// takes something, or fails, unless data is empty.
type splitter func(data []byte, atEnd bool) (taken, start, end int, err error)

// cutter is the source for every text format.
type cutter struct {
	*file
	r     io.Reader
	split splitter
	// tooLong says what to do about a record over the limit.
	tooLong string
	buf     []byte // read and not yet cut
	line    int    // of buf[0]
	err     error  // of r

	unify   bool // turn CRLF and CR into LF
	afterCR bool
}

// read fills buf up to n bytes, or to the end of the file.
func (c *cutter) read(n int) {
	for len(c.buf) < n && c.err == nil {
		old := len(c.buf)
		c.buf = slices.Grow(c.buf, n-old)
		var got int
		got, c.err = readFull(c.r, c.buf[old:n])
		if c.buf = c.buf[:old+got]; c.unify {
			c.unifyFrom(old)
		}
	}
}

// sample is the start of the file, whatever the size of a block.
func (c *cutter) sample() []byte { return c.buf[:min(len(c.buf), sniffBytes)] }

func (c *cutter) unifyLineEnds() {
	c.unify = true
	c.unifyFrom(0)
}

func (c *cutter) unifyFrom(at int) {
	for rest := c.buf[at:]; len(rest) > 0; {
		if c.afterCR && rest[0] == '\n' {
			rest = rest[1:]
		}
		var text []byte
		text, rest, c.afterCR = bytes.Cut(rest, []byte{'\r'})
		at += copy(c.buf[at:], text)
		if c.afterCR {
			c.buf[at] = '\n'
			at++
		}
	}
	c.buf = c.buf[:at]
}

// drop discards the first n bytes of buf.
func (c *cutter) drop(n int) {
	c.line += bytes.Count(c.buf[:n], newline)
	c.buf = c.buf[:copy(c.buf, c.buf[n:])]
}

var newline = []byte{'\n'}

func (c *cutter) fill(b *Block) error {
	c.read(c.BlockBytes)
	at, err := c.cut(b)
	for at == 0 && err == nil {
		// Doubling keeps the work on one long record linear, though each try starts over.
		c.read(min(2*len(c.buf)+1, MaxRecordBytes+1))
		at, err = c.cut(b)
	}
	b.data, c.buf = c.buf, nil
	if err == nil {
		c.buf = append(newBuffer(c.BlockBytes), b.data[at:]...)
	}
	b.data = b.data[:at]
	return err
}

// cut adds the whole records in buf to b, and returns how many bytes they take.
func (c *cutter) cut(b *Block) (at int, err error) {
	for {
		rest := c.buf[at:]
		taken, start, end, err := c.split(rest, c.err == io.EOF)
		switch {
		case err != nil:
			return at, lineError(c.name, c.line, err)
		case taken == 0 && c.err != nil:
			return at, c.err
		case taken == 0 && len(rest) > MaxRecordBytes:
			return at, lineError(c.name, c.line, fmt.Errorf("the record is over the limit of %d MiB; %s", MaxRecordBytes>>20, c.tooLong))
		case taken == 0:
			return at, nil
		case start < end:
			b.spans = append(b.spans, span{at + start, at + end, c.line})
		}
		c.line += bytes.Count(rest[:taken], newline)
		at += taken
	}
}

func (c *cutter) Close() error {
	releaseBuffer(c.buf)
	c.buf = nil
	return nil
}

// buffers holds the memory of decoded blocks, since no record points into its block.
var buffers sync.Pool

func newBuffer(n int) []byte {
	if b, _ := buffers.Get().(*[]byte); b != nil && cap(*b) >= n {
		return (*b)[:0]
	}
	return make([]byte, 0, n)
}

func releaseBuffer(b []byte) {
	if b != nil && cap(b) <= 4*defaultBlockBytes {
		buffers.Put(&b)
	}
}
