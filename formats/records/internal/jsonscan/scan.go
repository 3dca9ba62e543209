// Package jsonscan pulls chosen fields out of one JSON value in a single pass. It checks the whole
// value's syntax but decodes only those fields. Like Python, it takes NaN and Infinity for numbers,
// and the last of two equal keys. It knows nothing of files or documents.
//
// encoding/json is about ten times too slow for a corpus, and refuses NaN in a field that nobody wants.
package jsonscan

import (
	"bytes"
	"fmt"
	"strconv"
	"unicode/utf8"
)

// MaxDepth bounds lists and objects within each other.
const MaxDepth = 512

// Kind is a value's type.
type Kind uint8

// The kinds. Missing is that of a field that is not there.
const (
	Missing Kind = iota
	Null
	String
	Number
	Bool
	List
	Object
)

func (k Kind) String() string {
	return [...]string{"missing", "null", "a string", "a number", "a boolean", "a list", "an object"}[k]
}

// Value is a field that was found.
type Value struct {
	Kind Kind
	// Valid is true if Text is known to be UTF-8. The scanner does not look beyond ASCII.
	Valid bool
	// Repairs counts the halves of surrogate pairs that became U+FFFD.
	Repairs int
	// Text is a string's content, in the scanner's Buffer, or else the value's JSON, in the input.
	Text []byte
}

// SyntaxError says what is wrong at an offset of the input.
type SyntaxError struct {
	Offset int
	What   string
}

func (e *SyntaxError) Error() string { return e.What }

// Scanner holds the state of one goroutine. The zero value is ready.
type Scanner struct {
	Buffer
	in     []byte
	values []Value
	err    *SyntaxError
}

// failed is returned in place of an offset once err is set.
const failed = -1

// Extract sets each slot of values to the field that fields names for it.
func (s *Scanner) Extract(in []byte, fields *Fields, values []Value) error {
	s.in, s.values, s.err = in, values, nil
	clear(values)
	if i := s.value(s.space(0), fields, 0); i != failed {
		if i = s.space(i); i == len(in) {
			return nil
		}
		s.expected(i, "the end of the record")
	}
	return s.err
}

func (s *Scanner) fail(i int, what string) int {
	s.err = &SyntaxError{i, what}
	return failed
}

func (s *Scanner) expected(i int, what string) int {
	if i >= len(s.in) {
		return s.fail(len(s.in), "the record ends early, where "+what+" should be")
	}
	found := s.in[i:min(i+16, len(s.in))]
	if end := bytes.IndexByte(found, '\n'); end > 0 {
		found = found[:end]
	}
	if !utf8.Valid(found) {
		found = bytes.ToValidUTF8(found, []byte("?"))
	}
	return s.fail(i, fmt.Sprintf("found %q where %s should be", found, what))
}

func (s *Scanner) space(i int) int {
	for i < len(s.in) && IsSpace(s.in[i]) {
		i++
	}
	return i
}

// IsSpace reports whether JSON takes c for white space.
func IsSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t') }

// at returns the byte at i, or 0 past the end.
func (s *Scanner) at(i int) byte {
	if i < len(s.in) {
		return s.in[i]
	}
	return 0
}

// value scans the value at i, of which f, if not nil, is wanted, and returns the offset after it.
func (s *Scanner) value(i int, f *Fields, depth int) (end int) {
	wanted := f != nil && len(f.slots) > 0
	var v Value
	switch s.at(i) {
	case '"':
		if !wanted {
			return s.skipString(i + 1)
		}
		end = s.decodeString(i+1, &v)
	case '{':
		v.Kind, end = Object, s.object(i+1, f, depth+1)
	case '[':
		v.Kind, end = List, s.list(i+1, f, depth+1)
	case 't':
		v.Kind, end = Bool, s.word(i, "true")
	case 'f':
		v.Kind, end = Bool, s.word(i, "false")
	case 'n':
		v.Kind, end = Null, s.word(i, "null")
	case 'N':
		v.Kind, end = Number, s.word(i, "NaN")
	default:
		v.Kind, end = Number, s.number(i)
	}
	if wanted && end != failed {
		if v.Kind != String {
			v.Text = s.in[i:end]
		}
		for _, slot := range f.slots {
			s.values[slot] = v
		}
	}
	return end
}

func (s *Scanner) object(i int, f *Fields, depth int) int {
	if depth > MaxDepth {
		return s.tooDeep(i)
	}
	if i = s.space(i); s.at(i) == '}' {
		return i + 1
	}
	for {
		if s.at(i) != '"' {
			return s.expected(i, "a key in double quotes")
		}
		end := s.skipString(i + 1)
		if end == failed {
			return failed
		}
		var child *Fields
		if f != nil && len(f.children) > 0 {
			if child = f.child(s.key(i, end)); child != nil {
				for _, slot := range child.below { // Forget an earlier key of the same name.
					s.values[slot] = Value{}
				}
			}
		}
		if i = s.space(end); s.at(i) != ':' {
			return s.expected(i, "a colon")
		}
		if i = s.value(s.space(i+1), child, depth); i == failed {
			return failed
		}
		switch i = s.space(i); s.at(i) {
		case ',':
			i = s.space(i + 1)
		case '}':
			return i + 1
		default:
			return s.expected(i, `a comma or "}"`)
		}
	}
}

// key returns the content of the string in[start:end], which has been checked.
func (s *Scanner) key(start, end int) []byte {
	key := s.in[start+1 : end-1]
	if bytes.IndexByte(key, '\\') < 0 {
		return key
	}
	var v Value
	(&Scanner{in: s.in[:end]}).decodeString(start+1, &v)
	return v.Text
}

func (s *Scanner) list(i int, f *Fields, depth int) int {
	if depth > MaxDepth {
		return s.tooDeep(i)
	}
	if i = s.space(i); s.at(i) == ']' {
		return i + 1
	}
	for n := 0; ; n++ {
		if i = s.value(i, f.item(n), depth); i == failed {
			return failed
		}
		switch i = s.space(i); s.at(i) {
		case ',':
			i = s.space(i + 1)
		case ']':
			return i + 1
		default:
			return s.expected(i, `a comma or "]"`)
		}
	}
}

func (s *Scanner) tooDeep(i int) int {
	return s.fail(i-1, fmt.Sprintf("more than %d levels of nesting, which is the limit", MaxDepth))
}

func (s *Scanner) word(i int, word string) int {
	if end := i + len(word); end <= len(s.in) && string(s.in[i:end]) == word {
		return end
	}
	return s.expected(i, "a value")
}

func (s *Scanner) number(i int) int {
	if s.at(i) == '-' {
		i++
	}
	switch c := s.at(i); {
	case c == '0':
		i++
	case c >= '1' && c <= '9':
		i = s.digits(i)
	default:
		return s.word(i, "Infinity")
	}
	if s.at(i) == '.' {
		if i = s.digits(i + 1); i == failed {
			return failed
		}
	}
	if s.at(i)|0x20 != 'e' {
		return i
	}
	if i++; s.at(i) == '+' || s.at(i) == '-' {
		i++
	}
	return s.digits(i)
}

func (s *Scanner) digits(start int) int {
	i := start
	for s.at(i)-'0' <= 9 {
		i++
	}
	if i == start {
		return s.expected(i, "a digit")
	}
	return i
}

// Each yields the members of an object, or the items of a list under their positions, as JSON.
// Extract must have accepted in. Any other value yields nothing.
func Each(in []byte) func(yield func(key string, value []byte) bool) {
	return func(yield func(string, []byte) bool) {
		s := &Scanner{in: in}
		i := s.space(0)
		open := s.at(i)
		for n := 0; (open == '{' || open == '[') && (n == 0 || s.at(i) == ','); n++ {
			i = s.space(i + 1)
			if c := s.at(i); c == '}' || c == ']' {
				return
			}
			key := strconv.Itoa(n)
			if open == '{' {
				end := s.skipString(i + 1)
				key, i = string(s.key(i, end)), s.space(s.space(end)+1)
			}
			end := s.value(i, nil, 0)
			if !yield(key, in[i:end]) {
				return
			}
			i = s.space(end)
		}
	}
}
