package shards

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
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

// Read returns a record batch, in memory of its own, after checking its checksum.
func (r *Reader) Read(file io.ReaderAt, b Block) ([]Values, error) {
	if b.Bytes < 0 || b.Bytes > 1<<32 {
		return nil, fmt.Errorf("%w: a record batch of %d bytes", ErrDamaged, b.Bytes)
	}
	data := make([]byte, b.Bytes)
	if _, err := file.ReadAt(data, b.Offset); errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%w: it ends before byte %d", ErrDamaged, b.Offset+b.Bytes)
	} else if err != nil {
		return nil, err
	}
	if checksum(data) != b.Checksum {
		return nil, fmt.Errorf("%w: the record batch at byte %d fails its checksum", ErrDamaged, b.Offset)
	}
	stream, err := ipc.NewReader(io.MultiReader(bytes.NewReader(r.header), bytes.NewReader(data)))
	if err != nil {
		return nil, err
	}
	if !stream.Next() || stream.Record().NumRows() != int64(b.Rows) {
		return nil, fmt.Errorf("%w: no record batch of %d rows at byte %d (%v)", ErrDamaged, b.Rows, b.Offset, stream.Err())
	}
	var values []Values
	for _, column := range stream.Record().Columns() {
		values = append(values, valuesOf(column))
	}
	return values, nil
}

func valuesOf(column arrow.Array) (v Values) {
	switch a := column.(type) {
	case *array.List:
		v = valuesOf(a.ListValues())
		v.Offsets = a.Offsets()[:a.Len()+1]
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
