package shards

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/bitutil"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/zeebo/xxh3"
)

// Writer writes one stream. The same batches always give the same bytes.
type Writer struct {
	schema *arrow.Schema
	ipc    *ipc.Writer
	out    *tally
}

// NewWriter starts a stream on w.
func NewWriter(w io.Writer, columns []Column) (*Writer, error) {
	schema, err := schemaOf(columns)
	if err != nil {
		return nil, err
	}
	head, err := header(schema)
	if err != nil {
		return nil, err
	}
	out := &tally{w: w, start: int64(len(head)), hash: xxh3.New()}
	return &Writer{schema, ipc.NewWriter(out, ipc.WithSchema(schema)), out}, nil
}

// Write appends a record batch. It keeps no reference to the values.
func (w *Writer) Write(rows int, values []Values) (Block, error) {
	if len(values) != w.schema.NumFields() {
		return Block{}, fmt.Errorf("%d columns for a stream of %d", len(values), w.schema.NumFields())
	}
	arrays := make([]arrow.Array, len(values))
	for i, v := range values {
		field := w.schema.Field(i)
		data, err := arrayData(field.Type, v)
		if err == nil && data.Len() != rows {
			err = fmt.Errorf("%d cells in a batch of %d rows", data.Len(), rows)
		}
		if err != nil {
			return Block{}, fmt.Errorf("column %q: %w", field.Name, err)
		}
		arrays[i] = array.MakeFromData(data)
	}
	if err := w.ipc.Write(array.NewRecord(w.schema, arrays, int64(rows))); err != nil {
		return Block{}, w.out.cause(err)
	}
	block := Block{Offset: w.out.start, Bytes: w.out.written - w.out.start, Rows: rows, Checksum: hex(w.out.hash.Sum64())}
	w.out.start = w.out.written
	w.out.hash.Reset()
	return block, nil
}

// Close ends the stream. It does not close the writer underneath.
func (w *Writer) Close() error { return w.out.cause(w.ipc.Close()) }

// tally counts what is written, and hashes what lies past start.
type tally struct {
	w              io.Writer
	written, start int64
	hash           *xxh3.Hasher
	err            error
}

func (t *tally) Write(p []byte) (int, error) {
	n, err := t.w.Write(p)
	_, _ = t.hash.Write(p[min(max(t.start-t.written, 0), int64(n)):n])
	t.written += int64(n)
	if err != nil {
		t.err = err
	}
	return n, err
}

// cause prefers the file system's error to Arrow's account of it.
func (t *tally) cause(err error) error {
	if t.err != nil {
		return t.err
	}
	return err
}

const endOfStream = "\xff\xff\xff\xff\x00\x00\x00\x00"

// header returns the bytes that come before the first record batch.
func header(schema *arrow.Schema) ([]byte, error) {
	var empty bytes.Buffer
	err := ipc.NewWriter(&empty, ipc.WithSchema(schema)).Close()
	return bytes.TrimSuffix(empty.Bytes(), []byte(endOfStream)), err
}

// arrayData wraps the Go slices as Arrow buffers; numbers are not copied.
func arrayData(t arrow.DataType, v Values) (arrow.ArrayData, error) {
	if list, ok := t.(*arrow.ListType); ok {
		items, err := arrayData(list.Elem(), Values{Data: v.Data, Null: v.Null})
		if err != nil {
			return nil, err
		}
		if last := len(v.Offsets) - 1; last < 0 || v.Offsets[0] != 0 || !slices.IsSorted(v.Offsets) || int(v.Offsets[last]) != items.Len() {
			return nil, fmt.Errorf("the offsets do not fit the %d values", items.Len())
		}
		return array.NewData(t, len(v.Offsets)-1, []*memory.Buffer{nil, buffer(v.Offsets)}, []arrow.ArrayData{items}, 0, 0), nil
	}
	var n int
	var name string
	buffers := []*memory.Buffer{nil, nil}
	switch data := v.Data.(type) {
	case []int32:
		n, name, buffers[1] = len(data), "int32", buffer(data)
	case []int64:
		n, name, buffers[1] = len(data), "int64", buffer(data)
	case []uint64:
		n, name, buffers[1] = len(data), "uint64", buffer(data)
	case []float64:
		n, name, buffers[1] = len(data), "float64", buffer(data)
	case []bool:
		n, name = len(data), "bool"
		buffers[1], _ = bitmap(data, true)
	case []string:
		offsets := make([]int32, len(data)+1)
		for i, s := range data {
			if int(offsets[i])+len(s) > math.MaxInt32 {
				return nil, errors.New("over 2 GiB of text in one record batch")
			}
			offsets[i+1] = offsets[i] + int32(len(s))
		}
		joined := make([]byte, 0, offsets[len(data)])
		for _, s := range data {
			joined = append(joined, s...)
		}
		n, name, buffers = len(data), "string", []*memory.Buffer{nil, buffer(offsets), memory.NewBufferBytes(joined)}
	}
	if arrowTypes[name] != t && (name != "string" || t != arrow.BinaryTypes.Binary) {
		return nil, fmt.Errorf("got %T for the type %v", v.Data, t)
	}
	if v.Null != nil && len(v.Null) != n {
		return nil, fmt.Errorf("%d null marks for %d values", len(v.Null), n)
	}
	nulls := 0
	if valid, set := bitmap(v.Null, false); set < len(v.Null) {
		buffers[0], nulls = valid, len(v.Null)-set
	}
	return array.NewData(t, n, buffers, nil, nulls, 0), nil
}

func buffer[T int32 | int64 | uint64 | float64](data []T) *memory.Buffer {
	return memory.NewBufferBytes(arrow.GetBytes(data))
}

// bitmap sets a bit for each flag that equals want, and counts them.
func bitmap(flags []bool, want bool) (bits *memory.Buffer, set int) {
	data := make([]byte, bitutil.BytesForBits(int64(len(flags))))
	for i, flag := range flags {
		if flag == want {
			bitutil.SetBit(data, i)
			set++
		}
	}
	return memory.NewBufferBytes(data), set
}
