package records

import (
	"bytes"
	"fmt"
	"unsafe"

	"github.com/flow/flow/formats/records/internal/jsonscan"
)

// Block is a run of undecoded records from one file.
type Block struct {
	file  *file
	data  []byte
	spans []span
}

// span is a record's extent in a block's data, and its line or row in the file.
type span struct{ start, end, line int }

// Size returns the number of records and of bytes. Call it before Decode.
func (b *Block) Size() (records, bytes int) { return len(b.spans), len(b.data) }

// Decode returns the block's documents and its rejects, each in order. It empties the block.
func (b *Block) Decode() (records []Record, rejects []Reject) {
	d := &decoder{file: b.file, slots: make([]jsonscan.Value, len(b.file.fields))}
	d.scanner.Hint = len(b.data)
	records = make([]Record, 0, len(b.spans))
	columns := make([]any, len(b.spans)*len(d.columns))
	for i, s := range b.spans {
		r, raw := Record{Line: s.line}, b.data[s.start:s.end]
		if n := len(d.columns); n > 0 {
			r.Columns = columns[i*n : (i+1)*n : (i+1)*n]
		}
		if err := d.decode(raw, &r); err != nil {
			place := d.name
			if d.unit != "" {
				place = fmt.Sprintf("%s %s %d", d.name, d.unit, s.line)
			}
			rejects = append(rejects, Reject{Place: place, Reason: err.Error(), Raw: bytes.Clone(raw), After: len(records)})
			continue
		}
		records = append(records, r)
	}
	releaseBuffer(b.data)
	b.data, b.spans = nil, nil
	return records, rejects
}

// decoder turns the records of one block into documents.
type decoder struct {
	*file
	scanner jsonscan.Scanner
	// slots has the current record's value for each of the parser's fields. The text of a string
	// lies outside the block, where nothing writes again.
	slots   []jsonscan.Value
	cells   []cell
	scratch []byte
}

func (d *decoder) decode(raw []byte, r *Record) (err error) {
	if err := d.values(d, raw); err != nil {
		return err
	}
	for slot := range d.slots {
		if err := d.checkText(&d.slots[slot]); err != nil {
			return err
		}
		r.Repairs += d.slots[slot].Repairs
	}
	for i, slot := range d.columns {
		if r.Columns[i], err = columnValue(d.spec.Columns[i], d.slots[slot]); err != nil {
			return err
		}
	}
	switch {
	case d.spec.Messages != "" || d.spec.Chat:
		return d.messages(r)
	case d.spec.IDs != "":
		return d.ids(r)
	case len(d.text) == 1 && d.answer == nil && d.slots[0].Kind == jsonscan.String:
		r.Text = frozen(d.slots[0].Text)
		return nil
	}
	text, err := d.render(d.scratch[:0], d.text)
	if err == nil && d.answer != nil {
		r.Prompt = len(text)
		text, err = d.render(text, d.answer)
	}
	r.Text, d.scratch = frozen(d.scanner.Copy(text)), text
	return err
}

// frozen returns bytes that will never change as a string, without the copy.
func frozen(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) }

func (d *decoder) render(out []byte, t template) ([]byte, error) {
	for _, p := range t {
		if p.slot < 0 {
			out = append(out, p.literal...)
			continue
		}
		switch f, v := d.fields[p.slot], d.slots[p.slot]; {
		case v.Kind == jsonscan.String, p.lenient && isScalar(v):
			out = append(out, v.Text...)
		case f.optional && (v.Kind == jsonscan.Missing || v.Kind == jsonscan.Null || isNaN(v)):
		default:
			return out, notText(f, v)
		}
	}
	return out, nil
}

// isNaN finds what pandas writes for an empty cell.
func isNaN(v jsonscan.Value) bool { return v.Kind == jsonscan.Number && string(v.Text) == "NaN" }

func isScalar(v jsonscan.Value) bool {
	return v.Kind == jsonscan.Bool || v.Kind == jsonscan.Number && !isNaN(v)
}

func notText(f field, v jsonscan.Value) error {
	switch v.Kind {
	case jsonscan.Null:
		return fmt.Errorf("field %q is null, not a text", f.name)
	case jsonscan.List, jsonscan.Object:
		for key := range jsonscan.Each(v.Text) {
			return fmt.Errorf("field %q is %v (%.40s), not a text; name a text inside it, such as %s.%s, or use parse.messages, parse.chat or parse.ids",
				f.name, v.Kind, v.Text, f.name, key)
		}
	}
	return fmt.Errorf("field %q is %v (%.40s), not a text", f.name, v.Kind, v.Text)
}
