package stages

import (
	"context"
	"fmt"
	"io"

	"github.com/flow/flow/formats/codec"
	"github.com/flow/flow/pipeline"
)

// fileReader reads the pieces of one file from a port.
type fileReader struct {
	ctx context.Context
	in  pipeline.In[Bytes]
	// piece is the latest one, less what has been read of its data.
	piece Bytes
}

// eachFile calls f with each file on a port, and discards what f leaves unread.
func eachFile(ctx context.Context, in pipeline.In[Bytes], f func(*fileReader) error) error {
	return in.Each(ctx, func(first Bytes) error {
		r := &fileReader{ctx: ctx, in: in, piece: first}
		if err := f(r); err != nil {
			return err
		}
		return r.rest(func(Bytes) error { return nil })
	})
}

func (r *fileReader) file() codec.File {
	return codec.File{Name: r.piece.Name, Path: r.piece.Path, Data: r}
}

func (r *fileReader) next() error {
	piece, err := r.in.Recv(r.ctx)
	if err == io.EOF {
		return fmt.Errorf("%s: the stage %s ended without the file's last piece", r.piece.Name, r.in.From())
	} else if err != nil {
		return err
	}
	r.piece = piece
	return nil
}

func (r *fileReader) Read(p []byte) (int, error) {
	for len(r.piece.Data) == 0 {
		if r.piece.Last {
			return 0, io.EOF
		}
		if err := r.next(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.piece.Data)
	r.piece.Data = r.piece.Data[n:]
	return n, nil
}

// rest calls f with the unread pieces, up to the file's last.
func (r *fileReader) rest(f func(Bytes) error) error {
	for {
		if err := f(r.piece); err != nil || r.piece.Last {
			return err
		}
		if err := r.next(); err != nil {
			return err
		}
	}
}
