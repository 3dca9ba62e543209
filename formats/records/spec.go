package records

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding"

	"github.com/flow/flow/formats/records/internal/jsonscan"
	"github.com/flow/flow/internal/suggest"
)

// Spec says how to read files. The zero value takes the field "text" from whatever each file is.
//
// A field is a key or a column's name. Dots lead into objects and lists (meta.title, pairs.0), and
// a dot alone is the record itself.
type Spec struct {
	// Format is auto, jsonl, json, csv, tsv, parquet, arrow, pickle, text, paragraphs or lines.
	Format string

	// At most one of Field, Template, Prompt with Completion, Messages and IDs gives the document.
	Field string
	// Template has fields in braces. {{ and }} stand for the braces themselves.
	Template string
	// Prompt and Completion are fields, or templates if they have a brace.
	Prompt, Completion string
	Messages           string
	IDs                string
	// Chat makes Prompt and Completion the messages of a user and an assistant.
	Chat bool
	// System is the field or template of a system message, to put before the others.
	System string
	// Targets is the field that says which IDs are trained on, or AllTargets. Where it is empty, a
	// record with labels that leave tokens out is rejected.
	Targets string
	// Records is the key of the list of records, in JSON or a pickle that wraps them in an object.
	Records string

	Columns []Column
	// Optional lists the columns, and the fields of templates, that a record may lack.
	Optional []string

	// Encoding is that of files without a byte-order mark. Where it is empty, bytes that are not
	// UTF-8 reject their record; where it is set, undecodable ones become U+FFFD.
	Encoding string
	// Delimiter parts the cells of a table. By default the header decides.
	Delimiter string
	// NoQuotes makes the quote an ordinary character in a table.
	NoQuotes bool
	// NoHeader says that a table starts with data. Its fields are then 0, 1 and so on.
	NoHeader bool
}

// Column is a field that is carried beside the text.
type Column struct {
	Name string
	// Type is string (the default), int, float or bool.
	Type string
}

var (
	formats     = []string{"auto", "jsonl", "json", "csv", "tsv", "parquet", "arrow", "pickle", "text", "paragraphs", "lines"}
	columnTypes = []string{"string", "int", "float", "bool"}
)

// Parser is a checked Spec. Several goroutines may use it.
type Parser struct {
	spec Spec
	// fields has what a record must supply. A field's index is its slot among a record's values.
	fields  []field
	tree    jsonscan.Fields
	text    template // or the prompt
	answer  template
	system  template
	idSlots idSlots
	columns []int
	// encoding is nil for UTF-8.
	encoding  encoding.Encoding
	delimiter []byte
	faults    []*SettingError
}

// field is one use of a record's field.
type field struct {
	name     string
	key      string // the setting that asks for it
	optional bool
}

// steps returns the path to a field, which is empty for the record itself.
func (f field) steps() []string {
	if f.name == "." {
		return nil
	}
	return strings.Split(f.name, ".")
}

// NewParser checks spec, and returns either a parser or all that is wrong.
func NewParser(spec Spec) (*Parser, []*SettingError) {
	spec.Format = cmp.Or(spec.Format, "auto")
	p := &Parser{spec: spec}
	p.planDocument()
	for _, c := range spec.Columns {
		if c.Type != "" && !slices.Contains(columnTypes, c.Type) {
			p.fault("columns", "column %q has the unknown type %q; %s", c.Name, c.Type, suggest.Fix(c.Type, columnTypes))
		}
		p.columns = append(p.columns, p.want("columns", c.Name, true))
	}
	for _, name := range spec.Optional {
		if !slices.ContainsFunc(p.fields, func(f field) bool { return f.optional && f.name == name }) {
			p.fault("optional", "%q is neither a column nor a field of a template", name)
		}
	}
	p.planEncoding()
	p.planTable()
	if !slices.Contains(formats, spec.Format) {
		p.fault("format", "unknown format %q; %s", spec.Format, suggest.Fix(spec.Format, formats))
	} else if key := p.uselessFor(spec.Format); key != "" && spec.Format != "auto" {
		p.fault(key, "has no effect with format %s; remove one of them", spec.Format)
	}
	if len(p.faults) > 0 {
		return nil, p.faults
	}
	return p, nil
}

func (p *Parser) fault(key, format string, args ...any) {
	p.faults = append(p.faults, &SettingError{key, fmt.Sprintf(format, args...)})
}

// want registers a field and returns its slot.
func (p *Parser) want(key, name string, mayBeOptional bool) int {
	f, slot := field{name, key, mayBeOptional && slices.Contains(p.spec.Optional, name)}, len(p.fields)
	p.fields = append(p.fields, f)
	p.tree.Add(slot, f.steps()...)
	if len(f.steps()) > 1 { // Flattened tables have keys with dots.
		p.tree.Add(slot, name)
	}
	return slot
}

func (p *Parser) planDocument() {
	s := p.spec
	var given []string
	for _, setting := range [][2]string{
		{"field", s.Field}, {"template", s.Template}, {"prompt", s.Prompt + s.Completion}, {"messages", s.Messages}, {"ids", s.IDs},
	} {
		if setting[1] != "" {
			given = append(given, setting[0])
		}
	}
	if len(given) > 1 {
		p.fault(given[1], "%s each say what the document is; keep one", strings.Join(given, " and "))
	}
	switch {
	case s.Template != "":
		p.text = p.template("template", s.Template)
	case s.Prompt != "" && s.Completion == "":
		p.fault("prompt", "needs completion too")
	case s.Prompt == "" && s.Completion != "":
		p.fault("completion", "needs prompt too")
	case s.Prompt != "":
		p.text, p.answer = p.fieldOrTemplate("prompt", s.Prompt), p.fieldOrTemplate("completion", s.Completion)
	case s.Messages != "":
		p.want("messages", s.Messages, false)
	case s.IDs != "":
		p.planIDs()
	default:
		p.text = template{{slot: p.want("field", cmp.Or(s.Field, "text"), false)}}
	}
	if s.Chat && s.Prompt == "" {
		p.fault("chat", "has no effect without prompt and completion")
	}
	if s.Targets != "" && s.IDs == "" {
		p.fault("targets", "has no effect without ids")
	}
	switch {
	case s.System == "":
	case !s.Chat && s.Messages == "":
		p.fault("system", "has no effect without messages or chat")
	case strings.ContainsAny(s.System, "{}"):
		p.system = p.template("system", s.System)
	default:
		p.system = template{{slot: p.want("system", s.System, true)}}
	}
}

func (p *Parser) planTable() {
	d := p.spec.Delimiter
	if d == "tab" || d == `\t` {
		d = "\t"
	}
	if len([]rune(d)) > 1 || strings.ContainsAny(d, "\"\r\n") {
		p.fault("delimiter", "%q cannot part cells; give one character, or tab", d)
	}
	p.delimiter = []byte(d)
	for _, f := range p.fields {
		if n, err := strconv.Atoi(f.name); p.spec.NoHeader && (err != nil || n < 0) {
			p.fault(f.key, "a table without a header has no column %q; give its position, counting from 0", f.name)
		}
	}
}

// tableKey returns a setting that is in use and means something only for CSV and TSV.
func (p *Parser) tableKey() string {
	switch {
	case p.spec.Delimiter != "":
		return "delimiter"
	case p.spec.NoQuotes:
		return "quotes"
	case p.spec.NoHeader:
		return "header"
	}
	return ""
}

// fieldBeyondText returns a field that a plain text, whose only field is "text", cannot supply.
func (p *Parser) fieldBeyondText() (field, bool) {
	for _, f := range p.fields {
		if f.name != "text" && f.name != "." || f.key == "messages" || f.key == "ids" {
			return f, true
		}
	}
	return field{}, false
}

// uselessFor returns a setting that cannot take effect on a format.
func (p *Parser) uselessFor(format string) string {
	if p.spec.Records != "" && format != "json" && format != "jsonl" && format != "pickle" {
		return "records"
	}
	switch format {
	case "csv", "tsv":
		return ""
	case "parquet", "arrow", "pickle":
		if p.encoding != nil {
			return "encoding"
		}
	case "text", "paragraphs", "lines":
		if f, ok := p.fieldBeyondText(); ok {
			return f.key
		}
	}
	return p.tableKey()
}
