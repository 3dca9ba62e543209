package records

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/flow/flow/formats/records/internal/jsonscan"
)

// thousands is 1.000, which is one or a thousand.
var thousands = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}\.000$`)

// noValue lists how pandas, R, Excel and databases spell a missing number. In a text they are words.
var noValue = []string{"", "NA", "N/A", "#N/A", "<NA>", "NaN", "null", "None", `\N`}

// columnValue converts a field to its column's type. Numbers may be stored as text, as in every
// table, and a list or an object is carried as its JSON.
func columnValue(c Column, v jsonscan.Value) (any, error) {
	if v.Kind == jsonscan.Missing || v.Kind == jsonscan.Null || isNaN(v) {
		return nil, nil
	}
	if c.Type == "" || c.Type == "string" {
		return string(v.Text), nil // A copy: columns outlive the texts whose memory it would pin.
	}
	text := strings.Replace(string(bytes.TrimSpace(v.Text)), "\u2212", "-", 1)
	if slices.ContainsFunc(noValue, func(word string) bool { return strings.EqualFold(word, text) }) {
		return nil, nil
	}
	if v.Kind == jsonscan.Bool && c.Type != "bool" { // As in Python, where labels are often either.
		text = map[string]string{"true": "1", "false": "0"}[text]
	}
	want := "a number with a decimal point and no thousands separators"
	switch c.Type {
	case "bool":
		switch strings.ToLower(text) {
		case "true", "yes", "1", "1.0":
			return true, nil
		case "false", "no", "0", "0.0":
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

// list returns the JSON list in a slot. A table's cell holds it as a string.
func (d *decoder) list(slot int, of string) ([]byte, error) {
	v := d.slots[slot]
	if v.Kind == jsonscan.String {
		var inner [1]jsonscan.Value
		if d.scanner.Extract(v.Text, wholeValue, inner[:]) == nil && inner[0].Kind == jsonscan.List {
			v = inner[0]
		}
	}
	if v.Kind != jsonscan.List {
		return nil, fmt.Errorf("field %q is %v (%.40s), not a JSON list of %s", d.fields[slot].name, v.Kind, v.Text, of)
	}
	return v.Text, nil
}
