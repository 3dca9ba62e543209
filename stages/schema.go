package stages

import (
	"slices"

	"github.com/flow/flow/formats/shards"
	"github.com/flow/flow/internal/cache"
)

// What a cache holds, as its manifest says.
const (
	holdsFiles = "files"
	holdsDocs  = "documents"
	holdsRows  = "rows"
)

// field is one Arrow column of items of type T: how to gather it from them and to put it back.
type field[T any] struct {
	shards.Column
	encode func(items []T) shards.Values
	decode func(items []T, v shards.Values)
}

// schema lays out items of type T in shards.
type schema[T any] struct {
	fields []field[T]
	size   func(*T) int
	count  func(*T) cache.Counts
}

func (s schema[T]) columns() (columns []shards.Column) {
	for _, f := range s.fields {
		columns = append(columns, f.Column)
	}
	return columns
}

func (s schema[T]) encode(items []T) (values []shards.Values, counts cache.Counts) {
	for _, f := range s.fields {
		values = append(values, f.encode(items))
	}
	for i := range items {
		counts.Add(s.count(&items[i]))
	}
	return values, counts
}

func (s schema[T]) read(c *cache.Cache, b cache.Block) ([]T, error) {
	values, err := c.Read(b)
	if err != nil {
		return nil, err
	}
	items := make([]T, b.Rows)
	for i, f := range s.fields {
		f.decode(items, values[i])
	}
	return items, nil
}

func docSchema(info Info) schema[Doc] {
	s := schema[Doc]{size: (*Doc).size}
	s.count = func(d *Doc) cache.Counts { return countOne(len(d.Text)+len(d.IDs), 1, d.Mask) }
	if info.Content == Tokens {
		s.fields = append(s.fields, list("input_ids", "int32", func(d *Doc) *[]int32 { return &d.IDs }))
	} else {
		s.fields = append(s.fields, scalar("text", "string", func(d *Doc) string { return d.Text }, func(d *Doc, v string) { d.Text = v }))
	}
	if info.Content == Prompts || info.Content == Pairs {
		s.fields = append(s.fields, scalar("prompt_bytes", "int64", func(d *Doc) int64 { return int64(d.Prompt) }, func(d *Doc, v int64) { d.Prompt = int(v) }))
	}
	if info.Masked {
		s.fields = append(s.fields, list("loss_mask", "bool", func(d *Doc) *[]bool { return &d.Mask }))
	}
	if info.Paired && info.Content == Tokens {
		s.fields = append(s.fields, list("token_type_ids", "int32", func(d *Doc) *[]int32 { return &d.Segments }))
	}
	if info.Paired {
		s.fields = append(s.fields, scalar("next_sentence_label", "int32", func(d *Doc) int32 { return d.Next }, func(d *Doc, v int32) { d.Next = v }))
	}
	if info.Labelled {
		s.fields = append(s.fields, list("labels", "int32", func(d *Doc) *[]int32 { return &d.Labels }))
	}
	if info.Hashed {
		s.fields = append(s.fields, scalar("text_hash", "uint64", func(d *Doc) uint64 { return d.TextHash }, func(d *Doc, v uint64) { d.TextHash = v }))
	}
	for i, c := range info.Columns {
		s.fields = append(s.fields, carried(c, i, false, func(d *Doc) [][]any {
			if d.Columns == nil {
				d.Columns = make([]any, len(info.Columns))
			}
			return [][]any{d.Columns}
		}))
	}
	return s
}

func rowSchema(info Info) schema[Row] {
	s := schema[Row]{size: (*Row).size, fields: []field[Row]{
		list("input_ids", "int32", func(r *Row) *[]int32 { return &r.IDs }),
		list("seq_lengths", "int32", func(r *Row) *[]int32 { return &r.Lengths }),
	}}
	s.count = func(r *Row) cache.Counts { return countOne(len(r.IDs), len(r.Lengths), r.Mask) }
	if info.Masked {
		s.fields = append(s.fields, list("loss_mask", "bool", func(r *Row) *[]bool { return &r.Mask }))
	}
	if info.Paired {
		s.fields = append(s.fields, list("token_type_ids", "int32", func(r *Row) *[]int32 { return &r.Segments }),
			list("next_sentence_label", "int32", func(r *Row) *[]int32 { return &r.Next }))
	}
	if info.Labelled {
		s.fields = append(s.fields, list("labels", "int32", func(r *Row) *[]int32 { return &r.Labels }))
	}
	for i, c := range info.Columns {
		s.fields = append(s.fields, carried(c, i, true, func(r *Row) [][]any {
			for len(r.Columns) < len(r.Lengths) {
				r.Columns = append(r.Columns, make([]any, len(info.Columns)))
			}
			return r.Columns
		}))
	}
	return s
}

func bytesSchema() schema[Bytes] {
	return schema[Bytes]{
		size:  func(b *Bytes) int { return len(b.Data) + len(b.Name) },
		count: func(b *Bytes) cache.Counts { files, n := b.Size(); return countOne(n, files, nil) },
		fields: []field[Bytes]{
			scalar("name", "string", func(b *Bytes) string { return b.Name }, func(b *Bytes, v string) { b.Name = v }),
			scalar("data", "binary", func(b *Bytes) string { return string(b.Data) }, func(b *Bytes, v string) { b.Data = []byte(v) }),
			scalar("last", "bool", func(b *Bytes) bool { return b.Last }, func(b *Bytes, v bool) { b.Last = v }),
		},
	}
}

func countOne(length, pieces int, mask []bool) cache.Counts {
	c := cache.Counts{Rows: 1, Pieces: pieces, Length: int64(length), Shortest: length, Longest: length}
	for _, target := range mask {
		if target {
			c.Targets++
		}
	}
	return c
}

func scalar[T, V any](name, kind string, get func(*T) V, set func(*T, V)) field[T] {
	return field[T]{
		Column: shards.Column{Name: name, Type: kind},
		encode: func(items []T) shards.Values {
			data := make([]V, len(items))
			for i := range items {
				data[i] = get(&items[i])
			}
			return shards.Values{Data: data}
		},
		decode: func(items []T, v shards.Values) {
			for i, value := range v.Data.([]V) {
				set(&items[i], value)
			}
		},
	}
}

func list[T, V any](name, kind string, at func(*T) *[]V) field[T] {
	// The writer is done with a batch before the next is encoded, so one buffer serves them all.
	var data []V
	return field[T]{
		Column: shards.Column{Name: name, Type: kind, List: true},
		encode: func(items []T) shards.Values {
			data = data[:0]
			offsets := make([]int32, len(items)+1)
			for i := range items {
				data = append(data, *at(&items[i])...)
				offsets[i+1] = int32(len(data))
			}
			return shards.Values{Data: data, Offsets: offsets}
		},
		decode: func(items []T, v shards.Values) {
			all := v.Data.([]V)
			for i := range items {
				*at(&items[i]) = slices.Clip(all[v.Offsets[i]:v.Offsets[i+1]])
			}
		},
	}
}

// carried stores one of Info.Columns. cells gives an item's columns for each of its documents.
func carried[T any](c Column, index int, many bool, cells func(*T) [][]any) field[T] {
	switch c.Type {
	case "int":
		return nullable[T, int64](shards.Column{Name: c.Name, Type: "int64", List: many}, index, cells)
	case "float":
		return nullable[T, float64](shards.Column{Name: c.Name, Type: "float64", List: many}, index, cells)
	case "bool":
		return nullable[T, bool](shards.Column{Name: c.Name, Type: "bool", List: many}, index, cells)
	}
	return nullable[T, string](shards.Column{Name: c.Name, Type: "string", List: many}, index, cells)
}

func nullable[T, V any](column shards.Column, index int, cells func(*T) [][]any) field[T] {
	return field[T]{
		Column: column,
		encode: func(items []T) shards.Values {
			var data []V
			v := shards.Values{Offsets: []int32{0}}
			for i := range items {
				for _, cell := range cells(&items[i]) {
					var value V
					if cell[index] != nil {
						value = cell[index].(V) // A stage that sends another type than it declared fails here.
					}
					data, v.Null = append(data, value), append(v.Null, cell[index] == nil)
				}
				v.Offsets = append(v.Offsets, int32(len(data)))
			}
			v.Data = data
			return v
		},
		decode: func(items []T, v shards.Values) {
			data, next := v.Data.([]V), 0
			for i := range items {
				for _, cell := range cells(&items[i]) {
					if v.Null == nil || !v.Null[next] {
						cell[index] = data[next]
					}
					next++
				}
			}
		},
	}
}
