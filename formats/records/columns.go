package records

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/flow/flow/formats/records/internal/jsonscan"
)

// thousands is 1.000, which is one or a thousand.
var thousands = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}\.000$`)

// columnValue converts a field to its column's type. Numbers may be stored as text, as in every
// table, and a list or an object is carried as its JSON.
func columnValue(c Column, v jsonscan.Value) (any, error) {
	if v.Kind == jsonscan.Missing || v.Kind == jsonscan.Null || isNaN(v) && c.Type != "float" {
		return nil, nil
	}
	if c.Type == "" || c.Type == "string" {
		return string(v.Text), nil // A copy: columns outlive the texts whose memory it would pin.
	}
	text := string(bytes.TrimSpace(v.Text))
	if text == "" {
		return nil, nil
	}
	want := "a number with a decimal point and no thousands separators"
	switch c.Type {
	case "bool":
		switch strings.ToLower(text) {
		case "true", "yes", "1":
			return true, nil
		case "false", "no", "0":
			return false, nil
		}
		want = "true or false"
	case "int":
		if n, ok := wholeNumber(text); ok && (v.Kind != jsonscan.String || !thousands.MatchString(text)) {
			return n, nil
		}
		want = "a whole number of 64 bits without separators"
	default:
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return f, nil
		}
	}
	return nil, fmt.Errorf("column %q is %.40q, not %s; correct it, or give it another type in parse.columns", c.Name, text, want)
}

// wholeNumber also takes 12.0 and 1.2e1, as far as a float64 holds them exactly.
func wholeNumber(text string) (int64, bool) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, true
	}
	f, err := strconv.ParseFloat(text, 64)
	return int64(f), err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53
}

// list returns the JSON list that is the document's field. A table's cell holds it as a string.
func (d *decoder) list(of string) ([]byte, error) {
	v := d.slots[0]
	if v.Kind == jsonscan.String {
		var inner [1]jsonscan.Value
		if d.scanner.Extract(v.Text, wholeValue, inner[:]) == nil && inner[0].Kind == jsonscan.List {
			v = inner[0]
		}
	}
	if v.Kind != jsonscan.List {
		return nil, fmt.Errorf("field %q is %v (%.40s), not a JSON list of %s", d.fields[0].name, v.Kind, v.Text, of)
	}
	return v.Text, nil
}

func (d *decoder) ids(r *Record) error {
	list, err := d.list("token ids")
	if err != nil {
		return err
	}
	items := list[1 : len(list)-1]
	r.IDs = make([]int32, 0, bytes.Count(items, []byte{','})+1)
	if isBlank(items) {
		return nil
	}
	for item := range bytes.SplitSeq(items, []byte{','}) {
		item = bytes.TrimSpace(item)
		id, ok := wholeNumber(frozen(item)) // The string does not outlive the call.
		if !ok || id < 0 || id > math.MaxInt32 {
			return fmt.Errorf("field %q holds %.40s at position %d, which is not a token id", d.fields[0].name, item, len(r.IDs))
		}
		if d.Vocabulary > 0 && id >= int64(d.Vocabulary) {
			return fmt.Errorf("field %q holds the id %d, but the tokenizer has only %d; set parse.tokenizer to the one that made the ids",
				d.fields[0].name, id, d.Vocabulary)
		}
		r.IDs = append(r.IDs, int32(id))
	}
	return nil
}
