package records

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/flow/flow/formats/records/internal/jsonscan"
	"github.com/flow/flow/internal/suggest"
)

var (
	startsLikeJSON = regexp.MustCompile(`^\s*(\{\s*"|\[\s*[\[{"0-9])`)
	startsWithList = regexp.MustCompile(`^\s*\[\s*\[`)
)

// holdsRecords reports whether a text that starts like JSON is a data file, and not, say, a
// notebook or a lock file among source code: its first record has the field "text".
func (f *file) holdsRecords(sample []byte) bool {
	sample = bytes.TrimLeft(sample, "[ \t\r\n")
	if len(sample) == 0 || sample[0] != '{' {
		return false
	}
	n := jsonscan.End(sample)
	if n < 0 {
		return bytes.IndexByte(sample, '\n') < 0 // One long line; a wrong guess here is at least loud.
	}
	values := make([]jsonscan.Value, len(f.fields))
	return new(jsonscan.Scanner).Extract(sample[:n], &f.tree, values) == nil && values[0].Kind != jsonscan.Missing
}

// cutJSON goes by the content, because both suffixes are used for both layouts.
func (c *cutter) cutJSON() {
	c.values, c.split, c.tooLong = (*decoder).jsonValues, splitLines, "save the records one a line, or as one array"
	if bytes.IndexByte(c.sample(), '\n') < 0 && bytes.IndexByte(c.sample(), '\r') >= 0 {
		c.unifyLineEnds()
	}
	if key := c.spec.Records; key != "" {
		c.split = (&valueSplitter{wrapper: &wrapper{key: key}}).split
		return
	}
	first, _, whole := bytes.Cut(bytes.TrimSpace(c.sample()), newline)
	first = bytes.TrimSpace(first)
	if len(first) == 0 {
		return
	}
	goesOn := whole && bytes.IndexByte([]byte("{[,"), first[len(first)-1]) >= 0
	isArray := first[0] == '['
	if isArray && c.wantsLists() {
		isArray = startsWithList.Match(c.sample()) && (c.spec.Format != "jsonl" || goesOn)
	}
	if isArray || goesOn && !nextLineIsRecord(c.sample()) {
		c.split = (&valueSplitter{unwrap: isArray}).split
	}
}

// nextLineIsRecord tells JSON Lines whose first line is broken from one value over many lines.
func nextLineIsRecord(sample []byte) bool {
	_, rest, _ := bytes.Cut(bytes.TrimSpace(sample), newline)
	line, _, _ := bytes.Cut(rest, newline)
	return bytes.HasPrefix(line, []byte(`{"`)) && bytes.HasSuffix(bytes.TrimSpace(line), []byte("}"))
}

// wantsLists reports whether the settings expect each record to be a list.
func (p *Parser) wantsLists() bool {
	f := p.fields[0]
	if f.name == "." {
		return f.key == "ids" || f.key == "messages"
	}
	_, err := strconv.Atoi(f.steps()[0])
	return err == nil
}

// valueSplitter cuts JSON values wherever the lines break. With unwrap, the items of an outermost
// array are the records. Commas between records carry no meaning, so they are not checked.
type valueSplitter struct {
	unwrap, inArray bool
	// wrapper, if set, finds the array within an object instead.
	wrapper *wrapper
}

func (v *valueSplitter) split(data []byte, atEnd bool) (taken, start, end int, err error) {
	switch {
	case len(data) == 0 && atEnd && v.inArray:
		return 0, 0, 0, errors.New(`the JSON array has no closing "]"; the file is cut short`)
	case len(data) == 0 && atEnd && v.wrapper != nil && v.wrapper.inside:
		return 0, 0, 0, errors.New(`the JSON object has no closing "}"; the file is cut short`)
	case len(data) == 0:
		return 0, 0, 0, nil
	case jsonscan.IsSpace(data[0]) || data[0] == ',':
		return len(data) - len(bytes.TrimLeft(data, " \t\r\n,")), 0, 0, nil
	case v.unwrap && !v.inArray && data[0] == '[', v.inArray && data[0] == ']':
		v.inArray = !v.inArray
		return 1, 0, 0, nil
	case bytes.HasPrefix(data, utf8Mark):
		return len(utf8Mark), 0, 0, nil
	case v.wrapper != nil && !v.inArray:
		taken, v.inArray, err = v.wrapper.step(data, atEnd)
		return taken, 0, 0, err
	}
	n := jsonscan.End(data)
	if n < 0 && atEnd {
		// The rest of the file may be thousands of records, so this is not one record to skip.
		if err := new(jsonscan.Scanner).Extract(data, nil, nil); err != nil {
			return 0, 0, 0, fmt.Errorf("the record never ends, so the file is cut short or damaged: %w", syntaxError(data, err))
		}
		n = len(data)
	}
	return max(n, 0), 0, max(n, 0), nil
}

func (d *decoder) jsonValues(record []byte) error {
	if err := d.scanner.Extract(record, &d.tree, d.slots); err != nil {
		return syntaxError(record, err)
	}
	for slot, f := range d.fields {
		if d.slots[slot].Kind != jsonscan.Missing || f.optional {
			continue
		}
		if f.name == "text" && bytes.TrimSpace(record)[0] == '"' { // A bare string is its own text.
			_ = d.scanner.Extract(record, wholeValue, d.slots[slot:slot+1]) // It has just passed.
			continue
		}
		return missingField(f, record)
	}
	return nil
}

// wholeValue asks for a value itself, in slot 0.
var wholeValue = func() (f *jsonscan.Fields) {
	f = new(jsonscan.Fields)
	f.Add(0)
	return f
}()

func syntaxError(record []byte, err error) error {
	syntax, _ := errors.AsType[*jsonscan.SyntaxError](err)
	before := record[:syntax.Offset]
	place := fmt.Sprintf("column %d", len(before)-bytes.LastIndexByte(before, '\n'))
	if lines := bytes.Count(before, newline); lines > 0 {
		place = fmt.Sprintf("the record's line %d, %s", lines+1, place)
	}
	return fmt.Errorf("not JSON at %s: %w", place, err)
}

// missingField follows the field's path as far as the record does, and lists what is there.
func missingField(f field, record []byte) error {
	steps, prefix := f.steps(), ""
	var names []string
	for found := true; found; {
		found, names = false, nil
		for key, value := range jsonscan.Each(record) {
			if found = len(steps) > 1 && key == steps[0]; found {
				record, steps, prefix = value, steps[1:], prefix+key+"."
				break
			}
			if len(names) <= 30 {
				names = append(names, prefix+key)
			}
		}
	}
	if len(names) == 0 {
		holder := "the record"
		if prefix != "" {
			holder = strconv.Quote(strings.TrimSuffix(prefix, "."))
		}
		return fmt.Errorf("no field %q (%s is %.40s); set parse.%s", f.name, holder, bytes.TrimSpace(record), f.key)
	}
	return f.notAmong(names)
}

// notAmong is the error for a record or a table that has only the given fields.
func (f field) notAmong(names []string) error {
	has := func(name string) bool { return slices.Contains(names, name) }
	fix := "set parse." + f.key
	switch {
	case f.key == "columns", f.key == "template", f.key == "system":
		fix += ", or list it in parse.optional"
	case f.key != "records" && len(names) <= 3 && (has("data") || has("train")):
		fix += ", or parse.records if one of those is the list of records"
	case f.key != "field":
	case has("messages"), has("conversations"):
		fix += ", or parse.messages for a chat"
	case has("input_ids"):
		fix += ", or parse.ids for token ids"
	case has("prompt"), has("instruction"):
		fix += ", or parse.prompt and parse.completion"
	}
	return fmt.Errorf("no field %q (it has %s); %s", f.name, suggest.List(names), fix)
}
