// Package stages holds the built-in stages and the items that pass between them. A stage here is
// thin: it joins ports to a format or to the trainer, and uses only what pipeline offers to any
// custom stage.
package stages

import (
	"github.com/flow/flow/formats/tokenizer"
)

// chunkBytes is about how much one item on a stream holds. No result may depend on it.
var chunkBytes = 1 << 20

// Bytes is a piece of a file. The pieces of one file come in order and are not mixed with those of
// another. An empty file is one piece with no data.
type Bytes struct {
	// Part is the index of the source's part that the file belongs to. It never falls.
	Part int
	// Name is the file as messages call it. A member of an archive is "a.tar/x.jsonl".
	Name string
	// Path is a local file with exactly these bytes, for formats that must seek. It may be empty.
	Path string
	Data []byte
	// Last marks the file's last piece, which may have no data.
	Last bool
}

// NoLabel marks a position with nothing to predict, as in transformers.
const NoLabel = -100

// Doc is one document. Info says which fields are in use.
type Doc struct {
	// Text is the document before tokenizing.
	Text string
	// Prompt is how many bytes at the start of Text are the prompt, for Prompts, or the first part, for Pairs.
	Prompt int
	IDs    []int32
	// Mask says for each id whether the model learns to predict it. It is nil unless Info.Masked.
	Mask []bool
	// Segments has each id's token type, and Next is 0 if the second sentence follows the first and 1
	// if it is random. Both are set only if Info.Paired, and Segments only for Tokens.
	Segments []int32
	Next     int32
	// Labels has, for each id, the token that an encoder must predict there, or NoLabel. It is nil
	// unless Info.Labelled.
	Labels []int32
	// TextHash stands in for Text after tokenizing, so that no split depends on the tokenizer.
	TextHash uint64
	// Columns has a value for each of Info.Columns: nil, or a string, int64, float64 or bool.
	Columns []any
	// File and Line say where the document was read, for messages. They may be unset.
	File string
	Line int
}

// Docs is a run of documents from one part of the source.
type Docs struct {
	Part  int
	Items []Doc
}

// Row is a training row: one or more documents, or pieces of them, with no padding.
type Row struct {
	IDs []int32
	// Lengths has the length of each piece. They sum to len(IDs).
	Lengths []int32
	// Mask says for each id whether the model learns to predict it. It is nil unless Info.Masked.
	Mask []bool
	// Segments has each id's token type, and Next each piece's Doc.Next. They are nil unless Info.Paired.
	Segments, Next []int32
	// Labels is as Doc.Labels.
	Labels []int32
	// Columns has, for each piece, the columns of its document. It is nil if there are none.
	Columns [][]any
}

// Rows is a run of rows. Part is the part of the source that their last documents came from.
type Rows struct {
	Part  int
	Items []Row
}

// Chunk is any item that a cache can store: Bytes, Docs or Rows.
type Chunk interface {
	Size() (records, bytes int)
	part() int
}

func (b Bytes) part() int { return b.Part }
func (d Docs) part() int  { return d.Part }
func (r Rows) part() int  { return r.Part }

// Size counts the files that end in the piece, and its bytes.
func (b Bytes) Size() (records, bytes int) {
	if b.Last {
		records = 1
	}
	return records, len(b.Data)
}

// Size counts the documents and the bytes of their text and ids.
func (d Docs) Size() (records, bytes int) {
	for i := range d.Items {
		bytes += d.Items[i].size()
	}
	return len(d.Items), bytes
}

// Size counts the rows and the bytes of their ids.
func (r Rows) Size() (records, bytes int) {
	for i := range r.Items {
		bytes += r.Items[i].size()
	}
	return len(r.Items), bytes
}

func (d *Doc) size() int {
	return len(d.Text) + 4*(len(d.IDs)+len(d.Segments)+len(d.Labels)) + len(d.Mask) + columnBytes(d.Columns)
}

func (r *Row) size() int {
	bytes := 4*(len(r.IDs)+len(r.Lengths)+len(r.Segments)+len(r.Next)+len(r.Labels)) + len(r.Mask)
	for _, columns := range r.Columns {
		bytes += columnBytes(columns)
	}
	return bytes
}

func columnBytes(values []any) int {
	bytes := 8 * len(values)
	for _, v := range values {
		if text, ok := v.(string); ok {
			bytes += len(text)
		}
	}
	return bytes
}

// PortName words the type for messages about ports.
func (Bytes) PortName() string { return "file contents (from fetch or decompress)" }

// PortName words the type for messages about ports.
func (Docs) PortName() string { return "documents (from parse or tokenize)" }

// PortName words the type for messages about ports.
func (Rows) PortName() string { return "rows (from pack)" }

// Content says what a document holds.
type Content string

// The contents of a document.
const (
	// Text is plain text in Doc.Text.
	Text Content = "text"
	// Prompts is a prompt and its completion, joined in Doc.Text and parted at Doc.Prompt.
	Prompts Content = "prompts"
	// Pairs is two sentences, joined in Doc.Text and parted at Doc.Prompt.
	Pairs Content = "pairs"
	// Messages is a conversation in Doc.Text, as a JSON list of {"role":…,"content":…}.
	Messages Content = "messages"
	// Tokens is token ids in Doc.IDs.
	Tokens Content = "tokens"
)

// Column is a field that is carried beside the text.
type Column struct {
	Name string `json:"name"`
	// Type is "string", "int", "float" or "bool".
	Type string `json:"type"`
}

// Info describes the documents, rows or batches on a port. It is known before any is read, and is
// stored in each cache.
type Info struct {
	Content Content `json:"content,omitempty"`
	// Masked is true if only some tokens are targets, as in a chat. Such a document is never split
	// between rows.
	Masked bool `json:"masked,omitempty"`
	// Paired is true if each document is a sentence pair, and Labelled if its tokens are masked already.
	// Neither kind is split between rows.
	Paired   bool `json:"paired,omitempty"`
	Labelled bool `json:"labelled,omitempty"`
	// PairLength is the most tokens that tokenize leaves in a pair.
	PairLength int `json:"pair_length,omitempty"`
	// Ended is true if each document already ends as it should, so that pack adds no EOS.
	Ended bool `json:"ended,omitempty"`
	// Hashed is true if Doc.TextHash is set.
	Hashed  bool     `json:"hashed,omitempty"`
	Columns []Column `json:"columns,omitempty"`
	// RowLength is the most tokens in a row, from pack on.
	RowLength int `json:"row_length,omitempty"`
	// Tokenizer made the ids. It is nil before tokenizing.
	Tokenizer *tokenizer.Tokenizer `json:"-"`
	// ChatTemplate is the template that the graph gave instead of the tokenizer's own, if it did.
	ChatTemplate string `json:"chat_template,omitempty"`
	// AddedTokens are the ids that `add_tokens` created.
	AddedTokens []int32 `json:"added_tokens,omitempty"`

	// rows and tokens are the size of a dataset, or zero while its cache is not built.
	rows   int
	tokens int64
	// byFile says that batches keep to the order of the input files.
	byFile bool
	// mixed says that the rows come from a mix.
	mixed bool
	// batchSize is the most rows in a batch, and batches their number in an epoch, if rows is known.
	batchSize, batches int
}

// whole reports whether a document loses its meaning when it is split between rows.
func (info Info) whole() bool { return info.Masked || info.Paired || info.Labelled }

// InfoOf returns the Info of an input, from Plan on.
func InfoOf(in interface{ Info() any }) Info {
	info, _ := in.Info().(Info)
	return info
}
