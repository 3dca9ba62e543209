// Package records reads documents from JSON Lines, JSON, CSV, TSV, Parquet, Arrow, pickles and
// plain text. It knows nothing of compression, tokenizers or graphs, though its messages name
// settings as the parse stage spells them.
//
// Reading has two steps. A [Reader] cuts a file into blocks of whole records, which is quick, and
// any goroutine may then decode a [Block]. No result depends on where the cuts fall.
//
// Every format comes down to one of three kinds of record: a JSON value, a row of cells, or a text.
package records

import "fmt"

// MaxRecordBytes is the size of the largest record that is read.
const MaxRecordBytes = 256 << 20

// Record is one document.
type Record struct {
	// Text is the field or the filled template; or the prompt and the completion, joined; or the
	// messages, as a JSON list of {"role":…,"content":…}. It is valid UTF-8. The texts of one block
	// share their memory.
	Text string
	// Prompt is the length of the prompt at the start of Text.
	Prompt int
	// IDs has no padding. Targets says for each whether it is trained on, if Spec.Targets names a field.
	IDs     []int32
	Targets []bool
	// Columns has nil, or a string, int64, float64 or bool, for each of Spec.Columns.
	Columns []any
	// Line is where the record starts, from 1. In a binary format it is the row.
	Line int
	// Repairs counts the U+FFFD that stand for something that could not be decoded.
	Repairs int
}

// Reject is a record that gives no document. The rest of its file can still be read.
type Reject struct {
	// Place is the file and the line, such as "data/b.jsonl.zst line 4182".
	Place  string
	Reason string
	// Raw is the record as the file has it; in a binary format, as JSON.
	Raw []byte
	// After is the number of the block's records that come before it.
	After int
}

func (r *Reject) Error() string { return r.Place + ": " + r.Reason }

// SettingError is a fault in a Spec.
type SettingError struct {
	// Key is the setting at fault, as the parse stage spells it.
	Key     string
	Message string
}

func (e *SettingError) Error() string { return e.Key + ": " + e.Message }

// lineError is a fault after which a file cannot be read on.
func lineError(name string, line int, err error) error {
	return fmt.Errorf("%s line %d: %w", name, line, err)
}
