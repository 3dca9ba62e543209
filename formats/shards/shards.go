// Package shards writes and reads the Arrow IPC streams that caches are made of, a record batch at
// a time. It knows nothing of what the columns mean.
package shards

import (
	"fmt"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/zeebo/xxh3"
)

// Column describes one column. Type is "string", "binary", "int32", "int64", "uint64", "float64" or
// "bool". Each cell of a List column holds any number of values.
type Column struct {
	Name string `json:"name"`
	Type string `json:"type"`
	List bool   `json:"list,omitempty"`
}

// Values holds one column of one record batch.
type Values struct {
	// Data is a slice of the column's Go type; []string serves for "binary" too.
	Data any
	// Offsets, for a list, has the index in Data at which each cell starts, and then its length.
	Offsets []int32
	// Null is nil, or marks the entries of Data that have no value.
	Null []bool
}

// Block locates one record batch in its file.
type Block struct {
	Offset   int64  `json:"offset"`
	Bytes    int64  `json:"bytes"`
	Rows     int    `json:"rows"`
	Checksum string `json:"xxh3"`
}

var arrowTypes = map[string]arrow.DataType{
	"string": arrow.BinaryTypes.String, "binary": arrow.BinaryTypes.Binary, "bool": arrow.FixedWidthTypes.Boolean,
	"int32": arrow.PrimitiveTypes.Int32, "int64": arrow.PrimitiveTypes.Int64,
	"uint64": arrow.PrimitiveTypes.Uint64, "float64": arrow.PrimitiveTypes.Float64,
}

func schemaOf(columns []Column) (*arrow.Schema, error) {
	fields := make([]arrow.Field, len(columns))
	for i, c := range columns {
		t := arrowTypes[c.Type]
		if t == nil {
			return nil, fmt.Errorf("column %q has the unknown type %q", c.Name, c.Type)
		}
		if c.List {
			t = arrow.ListOf(t)
		}
		fields[i] = arrow.Field{Name: c.Name, Type: t, Nullable: true}
	}
	return arrow.NewSchema(fields, nil), nil
}

func checksum(data []byte) string { return hex(xxh3.Hash(data)) }
func hex(sum uint64) string       { return fmt.Sprintf("%016x", sum) }
