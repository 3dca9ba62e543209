package records

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/ipc"

	"github.com/flow/flow/formats/codec"
	"github.com/flow/flow/formats/records/internal/arrowmeta"
)

var arrowFileMagic = []byte("ARROW1\x00\x00")

// openArrowFile reads the IPC file format, also called Feather, through its footer. Not every
// writer puts a valid stream before that.
func (f *file) openArrowFile(in codec.File) (source, error) {
	seekable, size, err := in.Seekable()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.name, err)
	}
	c := &columnar{file: f, format: "Arrow", closer: seekable}
	err = c.guard(func() error {
		if err := arrowmeta.CheckFile(seekable, size); err != nil {
			return unexpected(err)
		}
		r, err := ipc.NewFileReader(seekable, ipc.WithAllocator(&boundedMemory{}))
		left := 0
		if err == nil {
			left = r.NumRecords()
		}
		c.next = func() (arrow.Record, error) {
			if left--; left < 0 {
				return nil, io.EOF
			}
			batch, err := r.Read()
			return batch, unexpected(err)
		}
		return unexpected(err)
	})
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

func (f *file) openArrowStream(r io.Reader) source {
	s := &arrowStreams{in: bufio.NewReaderSize(r, 64<<10)}
	return &columnar{file: f, format: "Arrow", next: s.next}
}

// arrowStreams reads the streams of a file, of which there are several if files were joined.
type arrowStreams struct {
	in      *bufio.Reader
	batches *ipc.Reader
	started bool

	// The library reads the messages through Read, which checks each before passing it on.
	metadata bytes.Reader
	body     int64
	ended    bool
}

func (s *arrowStreams) next() (_ arrow.Record, err error) {
	for {
		if s.batches == nil {
			if err := s.start(); err != nil {
				return nil, err
			}
		}
		if s.batches.Next() {
			return s.batches.Record(), nil
		}
		if err := s.batches.Err(); err != nil {
			return nil, unexpected(err)
		}
		s.batches = nil
	}
}

func (s *arrowStreams) start() (err error) {
	if _, err := s.in.Peek(1); err != nil && s.started {
		return err
	}
	s.started, s.ended = true, false
	s.batches, err = ipc.NewReader(s, ipc.WithAllocator(&boundedMemory{}))
	return unexpected(err)
}

// errNoEnd does not wrap io.EOF, which the library would take for the stream's end.
var errNoEnd = errors.New("the stream stops before its end marker")

func (s *arrowStreams) Read(p []byte) (n int, err error) {
	if s.metadata.Len() == 0 && s.body == 0 {
		err = s.readMetadata()
	}
	if err == nil && s.metadata.Len() > 0 {
		return s.metadata.Read(p)
	} else if err == nil {
		n, err = s.in.Read(p[:min(int64(len(p)), s.body)])
		s.body -= int64(n)
	}
	if err == io.EOF || err == io.ErrUnexpectedEOF {
		err = errNoEnd
	}
	return n, err
}

func (s *arrowStreams) readMetadata() error {
	if s.ended {
		return io.EOF
	}
	message := bytes.NewBuffer(make([]byte, 0, 1024))
	size := ^uint32(0) // which is also the marker that leads the size, since Arrow 0.15
	for i := 0; i < 2 && size == ^uint32(0); i++ {
		if _, err := io.CopyN(message, s.in, 4); err != nil {
			return err
		}
		size = binary.LittleEndian.Uint32(message.Bytes()[4*i:])
	}
	if size > arrowmeta.MaxBytes {
		return fmt.Errorf("a message claims %d bytes", size)
	}
	prefix := message.Len()
	_, err := io.CopyN(message, s.in, int64(size))
	if s.ended = size == 0; err == nil && !s.ended {
		s.body, err = arrowmeta.Check(message.Bytes()[prefix:])
	}
	if err == nil {
		s.metadata.Reset(message.Bytes())
	}
	return err
}
