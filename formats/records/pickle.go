package records

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/flow/flow/formats/records/internal/jsonscan"
	"github.com/flow/flow/internal/pickle"
)

const (
	// maxPickleMemory bounds one pickle, which must be held whole: any part may refer to an earlier one.
	maxPickleMemory = 4 << 30
	// maxPickleExpansion bounds the JSON of a pickle by its size, since shared parts are written each time.
	maxPickleExpansion = 1000
)

// pickles is the source for a file of one pickle or several. It passes each record on as JSON.
type pickles struct {
	*file
	r       *bufio.Reader
	pending []pickle.Value
	row     int
	allowed int64 // bytes of JSON
}

func (f *file) openPickle(r io.Reader) source {
	return &pickles{file: f, r: bufio.NewReaderSize(r, 64<<10), allowed: MaxRecordBytes}
}

func (p *pickles) fill(b *Block) error {
	b.data = newBuffer(p.BlockBytes)
	for len(b.data) < p.BlockBytes {
		if len(p.pending) == 0 {
			if err := p.load(); err != nil {
				return err
			}
			continue
		}
		w := pickleWriter{out: b.data, limit: len(b.data) + int(min(p.allowed, MaxRecordBytes))}
		p.row++
		if err := w.value(p.pending[0], 0); err != nil {
			return fmt.Errorf("%s row %d: %w", p.name, p.row, err)
		}
		b.spans = append(b.spans, span{len(b.data), len(w.out), p.row})
		p.allowed -= int64(len(w.out) - len(b.data))
		b.data, p.pending = w.out, p.pending[1:]
	}
	return nil
}

func (p *pickles) load() error {
	if _, err := p.r.Peek(1); err != nil && (err != io.EOF || p.pending != nil) {
		return err
	}
	v, n, err := pickle.Load(p.r, pickle.Options{MaxMemory: maxPickleMemory})
	if _, ok := errors.AsType[*pickle.CodeError](err); ok {
		return fmt.Errorf("%s: %w; save plain lists, tuples and dicts, or use Parquet or JSON Lines", p.name, err)
	} else if err != nil {
		return fmt.Errorf("%s: %w", p.name, err)
	}
	if p.spec.Records != "" {
		if v, err = member(v, p.spec.Records); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	p.allowed += maxPickleExpansion * n
	p.pending = append([]pickle.Value{}, rowsOf(v)...)
	return nil
}

func member(v pickle.Value, key string) (pickle.Value, error) {
	dict, ok := v.(*pickle.Dict)
	if !ok {
		return nil, fmt.Errorf("the pickle is not a dict with the records under %q; remove parse.records", key)
	}
	var names []string
	for i, k := range dict.Keys {
		if name, _ := pickle.Text(k); name == key {
			return dict.Values[i], nil
		} else if len(names) < 30 {
			names = append(names, name)
		}
	}
	return nil, field{name: key, key: "records"}.notAmong(names)
}

// rowsOf takes a list for its items, a dict of equally long lists for a table, and anything else
// for one record.
func rowsOf(v pickle.Value) []pickle.Value {
	if items, ok := pickle.Items(v); ok {
		return items
	}
	dict, _ := v.(*pickle.Dict)
	if dict == nil || len(dict.Values) == 0 {
		return []pickle.Value{v}
	}
	first, _ := pickle.Items(dict.Values[0])
	for _, column := range dict.Values {
		if items, ok := pickle.Items(column); !ok || len(items) != len(first) {
			return []pickle.Value{v}
		}
	}
	rows := make([]pickle.Value, len(first))
	for i := range rows {
		rows[i] = tableRow{dict, i}
	}
	return rows
}

// tableRow is one row of a dict of lists.
type tableRow struct {
	table *pickle.Dict
	index int
}

func (p *pickles) Close() error { return nil }

type pickleWriter struct {
	out   []byte
	limit int
}

func (w *pickleWriter) value(v pickle.Value, depth int) error {
	if depth > jsonscan.MaxDepth {
		return fmt.Errorf("the record contains itself, or has more than %d levels of nesting, which is the limit", jsonscan.MaxDepth)
	}
	switch v := v.(type) {
	case nil:
		w.out = append(w.out, "null"...)
	case bool:
		w.out = strconv.AppendBool(w.out, v)
	case int64:
		w.out = strconv.AppendInt(w.out, v, 10)
	case pickle.BigInt:
		w.out = append(w.out, v...)
	case float64:
		w.out = appendFloat(w.out, v, 64)
	case string:
		w.str(v)
	case pickle.Bytes:
		w.out = jsonscan.AppendString(w.out, []byte(v))
	case pickle.Tuple:
		return w.list(v, depth)
	case *pickle.List:
		return w.list(v.Items, depth)
	case *pickle.Dict:
		return w.dict(v.Keys, func(i int) pickle.Value { return v.Values[i] }, depth)
	case tableRow:
		return w.dict(v.table.Keys, func(i int) pickle.Value {
			column, _ := pickle.Items(v.table.Values[i])
			return column[v.index]
		}, depth)
	default:
		return errors.New("the record holds a Python object; save plain lists, tuples and dicts")
	}
	return w.checkSize()
}

func (w *pickleWriter) checkSize() error {
	if len(w.out) > w.limit {
		return fmt.Errorf("the record is over the limit of %d MiB, or the pickle expands to over %d times its size", MaxRecordBytes>>20, maxPickleExpansion)
	}
	return nil
}

// str writes a lone surrogate, which Python stores as three bytes, as JSON's escape for it.
func (w *pickleWriter) str(s string) {
	w.out = append(w.out, '"')
	for {
		i := strings.IndexByte(s, 0xED)
		if i < 0 || i+3 > len(s) {
			break
		}
		if s[i+1] < 0xA0 {
			w.out, s = jsonscan.AppendEscaped(w.out, []byte(s[:i+1])), s[i+1:]
			continue
		}
		w.out = jsonscan.AppendEscaped(w.out, []byte(s[:i]))
		w.out, s = fmt.Appendf(w.out, `\u%04x`, 0xD000|int(s[i+1]&0x3F)<<6|int(s[i+2]&0x3F)), s[i+3:]
	}
	w.out = append(jsonscan.AppendEscaped(w.out, []byte(s)), '"')
}

func (w *pickleWriter) list(items []pickle.Value, depth int) error {
	w.out = append(w.out, '[')
	for i, item := range items {
		w.out = appendComma(w.out, i)
		if err := w.value(item, depth+1); err != nil {
			return err
		}
	}
	w.out = append(w.out, ']')
	return w.checkSize()
}

func (w *pickleWriter) dict(keys []pickle.Value, value func(int) pickle.Value, depth int) error {
	w.out = append(w.out, '{')
	for i, key := range keys {
		name, _ := pickle.Text(key) // No field can name a key of another type.
		if n, ok := key.(int64); ok {
			name = strconv.FormatInt(n, 10)
		}
		w.out = appendComma(w.out, i)
		w.str(name)
		w.out = append(w.out, ':')
		if err := w.value(value(i), depth+1); err != nil {
			return err
		}
	}
	w.out = append(w.out, '}')
	return w.checkSize()
}

func appendComma(out []byte, position int) []byte {
	if position > 0 {
		return append(out, ',')
	}
	return out
}

// appendFloat spells a float as Python's json module does, so that a template gives one text
// whatever the format.
func appendFloat(out []byte, f float64, bits int) []byte {
	switch size := math.Abs(f); {
	case math.IsInf(f, 1):
		return append(out, "Infinity"...)
	case math.IsInf(f, -1):
		return append(out, "-Infinity"...)
	case size >= 1e16, size < 1e-4 && f != 0:
		return strconv.AppendFloat(out, f, 'e', -1, bits)
	case f == math.Trunc(f):
		return strconv.AppendFloat(out, f, 'f', 1, bits)
	}
	return strconv.AppendFloat(out, f, 'f', -1, bits)
}
