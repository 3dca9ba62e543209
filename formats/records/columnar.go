package records

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"unsafe"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/flow/flow/formats/records/internal/jsonscan"
)

// maxBatchBytes bounds one allocation for a Parquet page or an Arrow batch.
const maxBatchBytes = 4 << 30

// columnar is the source for Parquet and Arrow. It passes each row's wanted columns on as JSON.
type columnar struct {
	*file
	format string
	// next returns the next batch, which is valid until the call after, or io.EOF.
	next    func() (arrow.Record, error)
	closer  io.Closer
	batch   arrow.Record
	wanted  []int
	at, row int
}

// worded marks an error that lacks only the name of its file.
type worded struct{ error }

func (w worded) Unwrap() error { return w.error }

// guard words the errors of f, and its panics: the library indexes with numbers from the file.
func (c *columnar) guard(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%v", p)
		}
		if _, ok := errors.AsType[worded](err); ok {
			err = fmt.Errorf("%s: %w", c.name, err)
		} else if err != nil && err != io.EOF {
			err = fmt.Errorf("%s: cannot read it as %s, so it is cut short, damaged or of another format (%w)", c.name, c.format, err)
		}
	}()
	return f()
}

// choose returns the positions of the wanted columns among names.
func (c *columnar) choose(names []string) (wanted []int, err error) {
	for _, f := range c.fields {
		found := false
		for i, name := range names {
			if f.name == "." || name == f.name || name == f.steps()[0] {
				found, wanted = true, append(wanted, i)
			}
		}
		if !found && !f.optional {
			return nil, worded{f.notAmong(names)}
		}
	}
	slices.Sort(wanted)
	return slices.Compact(wanted), nil
}

func (c *columnar) fill(b *Block) error {
	b.data = newBuffer(c.BlockBytes + c.BlockBytes/8)
	return c.guard(func() error {
		for len(b.data) < c.BlockBytes {
			if c.batch == nil || c.at >= int(c.batch.NumRows()) {
				if err := c.advance(); err != nil {
					return err
				}
				continue
			}
			out := append(b.data, '{')
			for n, i := range c.wanted {
				out = appendArrow(appendKey(out, n, c.batch.ColumnName(i)), c.batch.Column(i), c.at, len(b.data)+MaxRecordBytes)
			}
			out = append(out, '}')
			c.at, c.row = c.at+1, c.row+1
			if len(out)-len(b.data) > MaxRecordBytes {
				return worded{fmt.Errorf("row %d is over the limit of %d MiB; split it", c.row, MaxRecordBytes>>20)}
			}
			b.data, b.spans = out, append(b.spans, span{len(b.data), len(out), c.row})
		}
		return nil
	})
}

func (c *columnar) advance() (err error) {
	if c.batch, err = c.next(); err != nil {
		return err
	}
	c.at = 0
	c.wanted, err = c.choose(fieldNames(c.batch.Schema().Fields()))
	return err
}

func fieldNames(fields []arrow.Field) (names []string) {
	for _, f := range fields {
		names = append(names, f.Name)
	}
	return names
}

func (c *columnar) Close() error {
	if c.closer == nil {
		return nil
	}
	return c.closer.Close()
}

func appendKey(out []byte, position int, name string) []byte {
	return append(appendText(appendComma(out, position), name), ':')
}

func appendText(out []byte, text string) []byte {
	return jsonscan.AppendString(out, unsafe.Slice(unsafe.StringData(text), len(text)))
}

// appendArrow appends a[i] as JSON. It gives up on a list once out is longer than limit.
func appendArrow(out []byte, a arrow.Array, i, limit int) []byte {
	if a.IsNull(i) || a.DataType().ID() == arrow.NULL {
		return append(out, "null"...)
	}
	switch a := a.(type) {
	case interface{ Value(int) string }:
		return appendText(out, a.Value(i))
	case interface{ Value(int) []byte }:
		return jsonscan.AppendString(out, a.Value(i))
	case *array.Int32:
		return strconv.AppendInt(out, int64(a.Value(i)), 10)
	case *array.Int64:
		return strconv.AppendInt(out, a.Value(i), 10)
	case *array.Boolean, *array.Int8, *array.Int16, *array.Uint8, *array.Uint16, *array.Uint32, *array.Uint64:
		return append(out, a.ValueStr(i)...)
	case *array.Float16:
		return appendFloat(out, float64(a.Value(i).Float32()), 32)
	case *array.Float32:
		return appendFloat(out, float64(a.Value(i)), 32)
	case *array.Float64:
		return appendFloat(out, a.Value(i), 64)
	case *array.Dictionary:
		return appendArrow(out, a.Dictionary(), a.GetValueIndex(i), limit)
	case array.ExtensionArray:
		return appendArrow(out, a.Storage(), i, limit)
	case *array.Struct:
		out = append(out, '{')
		for n := range a.NumField() {
			out = appendArrow(appendKey(out, n, a.DataType().(*arrow.StructType).Field(n).Name), a.Field(n), i, limit)
		}
		return append(out, '}')
	case *array.Map:
		start, end := a.ValueOffsets(i)
		out = append(out, '{')
		for at := int(start); at < int(end) && len(out) <= limit; at++ {
			out = appendArrow(appendKey(out, at-int(start), a.Keys().ValueStr(at)), a.Items(), at, limit)
		}
		return append(out, '}')
	case array.ListLike:
		start, end := a.ValueOffsets(i)
		out = append(out, '[')
		for at := int(start); at < int(end) && len(out) <= limit; at++ {
			out = appendArrow(appendComma(out, at-int(start)), a.ListValues(), at, limit)
		}
		return append(out, ']')
	}
	return appendText(out, a.ValueStr(i)) // dates, times and decimals
}

// boundedMemory refuses the sizes that only a damaged file asks for, which would otherwise end the
// process. guard catches the panic; the interface has no other way to fail.
type boundedMemory struct{ memory.GoAllocator }

func (m *boundedMemory) Allocate(size int) []byte {
	checkBatchSize(size)
	return m.GoAllocator.Allocate(size)
}

func (m *boundedMemory) Reallocate(size int, b []byte) []byte {
	checkBatchSize(size)
	return m.GoAllocator.Reallocate(size, b)
}

func checkBatchSize(size int) {
	if size > maxBatchBytes {
		panic(fmt.Sprintf("a batch of %d bytes is over the limit of %d GiB", size, maxBatchBytes>>30))
	}
}
