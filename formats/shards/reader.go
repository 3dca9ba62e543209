package shards

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// ErrDamaged means that a file does not hold the bytes that were written to it.
var ErrDamaged = errors.New("damaged")

// Reader reads record batches, in any order, from any stream with the same columns. It may be used
// from several goroutines.
type Reader struct{ header []byte }

// NewReader returns a reader of streams that a Writer made with these columns.
func NewReader(columns []Column) (*Reader, error) {
	schema, err := schemaOf(columns)
	if err != nil {
		return nil, err
	}
	head, err := header(schema)
	return &Reader{head}, err
}

var readBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Read returns a record batch, in memory of its own, after checking its checksum.
func (r *Reader) Read(file io.ReaderAt, b Block) ([]Values, error) {
	if b.Offset < 0 || b.Bytes < 1 || b.Bytes > 1<<34 || b.Offset+b.Bytes < 0 {
		return nil, fmt.Errorf("%w: a record batch of %d bytes at byte %d", ErrDamaged, b.Bytes, b.Offset)
	}
	// The last byte comes first, so that no memory is taken for more than the file has.
	if n, err := file.ReadAt(make([]byte, 1), b.Offset+b.Bytes-1); n == 0 && errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%w: it ends before byte %d", ErrDamaged, b.Offset+b.Bytes)
	}
	buffer := readBuffers.Get().(*[]byte)
	defer readBuffers.Put(buffer)
	*buffer = slices.Grow((*buffer)[:0], int(b.Bytes))
	data := (*buffer)[:b.Bytes]
	if n, err := file.ReadAt(data, b.Offset); n < len(data) {
		return nil, err
	}
	if checksum(data) != b.Checksum {
		return nil, fmt.Errorf("%w: the record batch at byte %d fails its checksum", ErrDamaged, b.Offset)
	}
	values, err := r.decode(data, b.Rows)
	if err != nil {
		return nil, fmt.Errorf("%w: no record batch of %d rows at byte %d (%w)", ErrDamaged, b.Rows, b.Offset, err)
	}
	return values, nil
}

// decode copies the buffers out of data. A checksum shows that the bytes are those written, not that
// the writer was ours, and Arrow panics on lengths that do not fit.
func (r *Reader) decode(data []byte, rows int) (values []Values, err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%v", v)
		}
	}()
	limit := &limited{Allocator: memory.DefaultAllocator, most: len(data) + 128}
	stream, err := ipc.NewReaderFromMessageReader(&messages{r.header, data}, ipc.WithAllocator(limit))
	if err != nil {
		return nil, err
	}
	if !stream.Next() {
		return nil, cmp.Or(stream.Err(), io.ErrUnexpectedEOF)
	}
	for _, column := range stream.Record().Columns() {
		if column.Len() != rows {
			return nil, fmt.Errorf("a column has %d", column.Len())
		}
		values = append(values, valuesOf(column, 8*len(data)))
	}
	return values, nil
}

// messages hands Arrow whole messages that are in memory already.
type messages [][]byte

func (m *messages) Message() (*ipc.Message, error) {
	if len(*m) == 0 {
		return nil, io.EOF
	}
	data := (*m)[0]
	*m = (*m)[1:]
	body := 8 + int(binary.LittleEndian.Uint32(data[4:]))
	return ipc.NewMessage(memory.NewBufferBytes(data[8:body:len(data)]), memory.NewBufferBytes(data[body:])), nil
}

func (*messages) Retain()  {}
func (*messages) Release() {}

// limited refuses a buffer that is larger than its record batch.
type limited struct {
	memory.Allocator
	most int
}

func (l *limited) Allocate(size int) []byte { return l.Reallocate(size, nil) }

func (l *limited) Reallocate(size int, old []byte) []byte {
	if size > l.most {
		panic(fmt.Sprintf("a buffer of %d bytes", size))
	}
	return l.Allocator.Reallocate(size, old)
}

// valuesOf panics unless the column is sound and has at most the given number of values.
func valuesOf(column arrow.Array, most int) (v Values) {
	if column.Len() > most {
		panic(fmt.Sprintf("a column of %d values", column.Len()))
	}
	switch a := column.(type) {
	case *array.List:
		v = valuesOf(a.ListValues(), most)
		v.Offsets = a.Offsets()[:a.Len()+1]
		if v.Offsets[0] != 0 || !slices.IsSorted(v.Offsets) || int(v.Offsets[a.Len()]) != a.ListValues().Len() {
			panic("a list's offsets do not fit its values")
		}
		return v
	case *array.Int32:
		v.Data = a.Int32Values()
	case *array.Int64:
		v.Data = a.Int64Values()
	case *array.Uint64:
		v.Data = a.Uint64Values()
	case *array.Float64:
		v.Data = a.Float64Values()
	case *array.Boolean:
		v.Data = gather(a.Len(), a.Value)
	case *array.String:
		v.Data = gather(a.Len(), a.Value)
	case *array.Binary:
		v.Data = gather(a.Len(), a.ValueString)
	}
	if column.NullN() > 0 {
		v.Null = gather(column.Len(), column.IsNull)
	}
	return v
}

func gather[T any](n int, at func(int) T) []T {
	all := make([]T, n)
	for i := range all {
		all[i] = at(i)
	}
	return all
}
