package records

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/flow/flow/formats/records/internal/jsonscan"
)

// maxKeyBytes bounds a key of the outermost object, with the space around its colon.
const maxKeyBytes = 4 << 10

// memberStart matches a key, its colon and the first byte of its value.
var memberStart = regexp.MustCompile(`^("(?:[^"\\]|\\.)*")\s*:\s*(\S)`)

// wrapper follows the object around the array of records, as in {"version": 1, "data": [...]}.
type wrapper struct {
	key          string
	inside, seen bool
	others       []string
}

// step takes the next piece of the object, and reports whether that opens the array.
func (w *wrapper) step(data []byte, atEnd bool) (taken int, opens bool, err error) {
	switch {
	case !w.inside && data[0] == '{':
		*w = wrapper{key: w.key, inside: true}
		return 1, false, nil
	case !w.inside:
		return 0, false, fmt.Errorf("the file is not a JSON object with the records under %q; remove parse.records", w.key)
	case data[0] == '}' && !w.seen:
		return 0, false, field{name: w.key, key: "records"}.notAmong(w.others)
	case data[0] == '}':
		w.inside = false
		return 1, false, nil
	}
	m := memberStart.FindSubmatchIndex(data[:min(len(data), maxKeyBytes)])
	if m == nil && !atEnd && len(data) < maxKeyBytes {
		return 0, false, nil
	}
	var key [1]jsonscan.Value
	if m == nil || new(jsonscan.Scanner).Extract(data[:m[3]], wholeValue, key[:]) != nil {
		return 0, false, errors.New("not JSON: a key and its value should be here; the file is cut short or damaged")
	}
	value := m[4]
	if string(key[0].Text) == w.key {
		if w.seen = true; data[value] != '[' {
			return 0, false, fmt.Errorf("field %q is not a list of records; set parse.records", w.key)
		}
		return value + 1, true, nil
	}
	n := jsonscan.End(data[value:])
	if n < 0 && atEnd {
		return 0, false, fmt.Errorf("field %q never ends, so the file is cut short or damaged", key[0].Text)
	} else if n < 0 {
		return 0, false, nil
	}
	if len(w.others) < 30 {
		w.others = append(w.others, string(key[0].Text))
	}
	return value + n, false, nil
}
