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

	"github.com/flow/flow/formats/records/internal/arrowmeta"
)

var arrowFileMagic = []byte("ARROW1\x00\x00")

// maxMetadataBytes bounds the description of a schema or a batch.
const maxMetadataBytes = 64 << 20

// openArrow reads both IPC formats front to back: a file is a stream between a magic and a footer.
func (f *file) openArrow(r io.Reader) source {
	s := &arrowStreams{in: bufio.NewReaderSize(r, 64<<10)}
	return &columnar{file: f, format: "Arrow", next: s.next}
}

// arrowStreams reads the streams of a file, of which there are several if files were joined.
type arrowStreams struct {
	in      *bufio.Reader
	batches *ipc.Reader
	started bool
	footer  bool // follows the stream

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
		if s.footer {
			return nil, s.checkFooter()
		}
	}
}

func (s *arrowStreams) start() (err error) {
	head, err := s.in.Peek(len(arrowFileMagic))
	if len(head) == 0 && s.started {
		return err
	}
	if s.footer = bytes.Equal(head, arrowFileMagic); s.footer {
		_, _ = s.in.Discard(len(head)) // Peek has buffered them.
		for head, _ = s.in.Peek(8); string(head) == "\x00\x00\x00\x00\x00\x00\x00\x00"; head, _ = s.in.Peek(8) {
			_, _ = s.in.Discard(8) // Some writers align the stream to 64 bytes.
		}
	}
	s.started, s.ended = true, false
	s.batches, err = ipc.NewReader(s, ipc.WithAllocator(&boundedMemory{}))
	return unexpected(err)
}

// checkFooter returns io.EOF if all that is left is a footer, its length and the magic.
func (s *arrowStreams) checkFooter() error {
	rest, err := io.ReadAll(io.LimitReader(s.in, maxMetadataBytes))
	if err != nil {
		return err
	}
	rest, ok := bytes.CutSuffix(rest, arrowFileMagic[:6])
	if n := len(rest) - 4; !ok || n < 0 || n-int(binary.LittleEndian.Uint32(rest[n:])) >= 64 {
		return errors.New("no footer follows the batches")
	}
	return io.EOF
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
	if size > maxMetadataBytes {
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
