package records

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/flow/flow/formats/codec"
)

const (
	defaultBlockBytes = 1 << 20
	// headBytes are searched for magic bytes and the encoding, sniffBytes for the layout of a text.
	headBytes  = 4 << 10
	sniffBytes = 256 << 10
)

// Options adjust the reading of one file. They change no record.
type Options struct {
	// BlockBytes is about how large a block is. The default is a megabyte.
	BlockBytes int
	// Vocabulary, if positive, is the number of token ids. A larger id rejects its record.
	Vocabulary int
	// Ignored hears of what holds no record but is more than a blank line: "empty_files",
	// "title_rows" or "repeated_headers".
	Ignored func(what string)
}

// Reader cuts one file into blocks.
type Reader struct {
	file   *file
	source source
	err    error
}

// source yields the records of one format.
type source interface {
	// fill puts the next records in b. It may do so and also fail, or return io.EOF.
	fill(b *Block) error
	io.Closer
}

// file is what the blocks of one file share. It does not change once there is a block.
type file struct {
	*Parser
	Options
	name string
	// unit is "line" or "row", or empty where the whole file is one record.
	unit string
	// converted is true if the file was not UTF-8.
	converted bool
	// values finds the wanted fields in a record.
	values func(d *decoder, record []byte) error
}

var suffixes = map[string]string{
	".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "tsv",
	".parquet": "parquet", ".arrow": "arrow", ".feather": "arrow", ".pkl": "pickle", ".pickle": "pickle",
}

// Open starts to read f, which must not be compressed. Every error about content names f.
func (p *Parser) Open(f codec.File, opt Options) (*Reader, error) {
	opt.BlockBytes = cmp.Or(max(opt.BlockBytes, 0), defaultBlockBytes)
	if opt.Ignored == nil {
		opt.Ignored = func(string) {}
	}
	head := make([]byte, headBytes)
	n, err := readFull(f.Data, head)
	if err != nil && err != io.EOF {
		return nil, err
	}
	head = head[:n]
	if kind := codec.Identify(head); kind != "" {
		return nil, fmt.Errorf("%s: this is %s data; add a decompress stage before parse", f.Name, kind)
	}
	if err := codec.CheckPlain(f.Name, head); err != nil {
		return nil, err
	}
	if codec.IsHDF5(head) {
		return nil, fmt.Errorf("%s: this is an HDF5 file; such shards hold tokens, which flow must know before it reads them, "+
			"so set parse.format to hdf5, and give them a parse stage of their own", f.Name)
	}
	r := &Reader{file: &file{Parser: p, Options: opt, name: f.Name, unit: "line"}}
	format, err := p.formatOf(f.Name, head)
	switch {
	case err != nil:
		return nil, err
	case n == 0 && !isBinary(format):
		opt.Ignored("empty_files")
		r.err = io.EOF
	case isBinary(format):
		f.Data = io.MultiReader(bytes.NewReader(head), f.Data)
		r.source, err = r.file.openBinary(format, f, head)
	default:
		r.source, err = r.file.openText(format, head, f.Data)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

func isBinary(format string) bool {
	return format == "parquet" || format == "arrow" || format == "pickle"
}

// formatOf goes by the setting, then by magic bytes, then by the suffix. It leaves "auto" where
// the text itself must decide.
func (p *Parser) formatOf(name string, head []byte) (string, error) {
	var magic string
	switch {
	case len(head) > 4 && string(head[:4]) == "PAR1" && (head[4] < ' ' && head[4] != '\n' && head[4] != '\t' && head[4] != '\r'):
		magic = "parquet"
	case bytes.HasPrefix(head, arrowFileMagic), len(head) >= 8 && string(head[:4]) == "\xff\xff\xff\xff" && head[7] == 0:
		magic = "arrow"
	case len(head) > 1 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5:
		magic = "pickle"
	}
	if set := p.spec.Format; set != "auto" {
		if magic != "" && magic != set {
			return "", fmt.Errorf("%s: this is a %s file, not %s; change or remove parse.format", name, magic, set)
		}
		return set, nil
	}
	return cmp.Or(magic, suffixes[codec.Suffix(name)], "auto"), nil
}

// checkSettings refuses a setting that cannot take effect on the format that the file turned out to have.
func (f *file) checkSettings(format string) error {
	if key := f.uselessFor(format); key != "" {
		return fmt.Errorf("%s: parse.%s has no effect on a %s file; remove it, or set parse.format", f.name, key, format)
	}
	return nil
}

func (f *file) openBinary(format string, in codec.File, head []byte) (source, error) {
	if err := f.checkSettings(format); err != nil {
		return nil, err
	}
	f.unit, f.values = "row", (*decoder).jsonValues
	switch format {
	case "pickle":
		return f.openPickle(in.Data), nil
	case "parquet":
		return f.openParquet(in)
	}
	if bytes.HasPrefix(head, arrowFileMagic) {
		return f.openArrowFile(in)
	}
	return f.openArrowStream(in.Data), nil
}

func (f *file) openText(format string, head []byte, rest io.Reader) (source, error) {
	c := &cutter{file: f, line: 1, buf: newBuffer(f.BlockBytes)}
	c.r, f.converted = f.asUTF8(head, rest)
	if c.read(sniffBytes); c.err != nil && c.err != io.EOF {
		return nil, c.err
	}
	guessed := format == "auto"
	if guessed {
		format = f.sniff(c.sample())
	}
	if format == "jsonl" || format == "json" {
		c.cutJSON()
		return c, f.checkSettings(format)
	}
	c.unifyLineEnds()
	if format != "csv" && format != "tsv" {
		c.cutText(format)
		return c, nil
	}
	if err := f.checkSettings(format); err != nil {
		return nil, err
	}
	err := c.cutTable(format)
	if want, ok := f.fieldBeyondText(); guessed && ok && f.tableKey() == "" && errors.Is(err, errNoHeader) {
		err = fmt.Errorf("%s: this looks like plain text, which has no field %q; remove parse.%s, or set parse.format", f.name, want.name, want.key)
	}
	return c, err
}

// sniff picks the format of a text whose name does not tell it.
func (f *file) sniff(sample []byte) string {
	_, needsFields := f.fieldBeyondText()
	switch {
	case f.spec.Records != "":
		return "json"
	case f.tableKey() != "":
		return "csv"
	case startsLikeJSON.Match(sample) && (needsFields || f.holdsRecords(sample)):
		return "jsonl"
	case needsFields:
		return "csv"
	}
	return "text"
}

// Next returns the next block, or io.EOF after the last. An error comes after all the records
// before its place.
func (r *Reader) Next() (*Block, error) {
	for r.err == nil {
		b := &Block{file: r.file}
		if r.err = r.source.fill(b); len(b.spans) > 0 {
			return b, nil
		}
		releaseBuffer(b.data)
	}
	return nil, r.err
}

// Close releases the file. Blocks that Next has returned stay usable.
func (r *Reader) Close() error {
	if r.source == nil {
		return nil
	}
	s := r.source
	r.source, r.err = nil, errors.New("the reader is closed")
	return s.Close()
}

// readFull is io.ReadFull, except that a short read gives io.EOF, so that io.ErrUnexpectedEOF can
// only be the source's own.
func readFull(r io.Reader, p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = r.Read(p[n:])
		n += more
	}
	return n, err
}
