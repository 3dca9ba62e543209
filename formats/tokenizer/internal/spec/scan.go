package spec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// scanner walks JSON without building it. The vocabulary and the merges are tens of megabytes,
// which encoding/json takes a second and many times the memory to decode. After the first
// fault every method does nothing.
type scanner struct {
	data []byte
	at   int
	err  error
}

func newScanner(data []byte) *scanner {
	s := &scanner{data: bytes.TrimPrefix(data, []byte("\ufeff"))}
	switch {
	case bytes.HasPrefix(data, []byte("version https://git-lfs")):
		s.fail("this is a Git LFS pointer, not the file; run `git lfs pull`")
	case s.peek() == '<':
		s.fail("this is an HTML page, not JSON; download the raw file")
	case !utf8.Valid(data):
		s.fail("the file is not UTF-8 text")
	}
	return s
}

func (s *scanner) fail(format string, args ...any) {
	if s.err == nil {
		line := 1 + bytes.Count(s.data[:min(s.at, len(s.data))], []byte("\n"))
		s.err = fmt.Errorf("line %d: %s", line, fmt.Sprintf(format, args...))
	}
	s.data, s.at = nil, 0
}

func (s *scanner) check(err error) {
	if err != nil {
		s.fail("%v", err)
	}
}

func (s *scanner) want(what string) {
	if s.at >= len(s.data) {
		s.fail("the file ends where %s should be; it may have been cut short", what)
	} else {
		s.fail("want %s, found %q", what, s.data[s.at:min(s.at+20, len(s.data))])
	}
}

// peek skips white space and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for i := s.at; i < len(s.data); i++ {
		if c := s.data[i]; c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			s.at = i
			return c
		}
	}
	s.at = len(s.data)
	return 0
}

func (s *scanner) accept(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *scanner) expect(c byte) {
	if !s.accept(c) {
		s.want(strconv.QuoteRune(rune(c)))
	}
}

func (s *scanner) end() error {
	if s.peek(); s.at < len(s.data) {
		s.want("the end of the file")
	}
	return s.err
}

func (s *scanner) list(open, closing byte, item func()) {
	if s.expect(open); s.accept(closing) {
		return
	}
	for s.err == nil {
		if item(); !s.accept(',') {
			s.expect(closing)
			return
		}
	}
}

func (s *scanner) array(item func()) { s.list('[', ']', item) }

func (s *scanner) object(member func(key string)) {
	s.list('{', '}', func() {
		key := s.string()
		if s.expect(':'); s.err == nil {
			member(key)
		}
	})
}

// quoted passes over a string and returns it with its quotes.
func (s *scanner) quoted() (raw []byte, escaped bool) {
	if s.peek() == '"' {
		for i := s.at + 1; i < len(s.data); i++ {
			switch s.data[i] {
			case '\\':
				escaped = true
				i++
			case '"':
				raw, s.at = s.data[s.at:i+1], i+1
				return raw, escaped
			}
		}
		s.at = len(s.data)
	}
	s.want("a string")
	return []byte(`""`), false
}

// string returns the next string, which may share memory with the file.
func (s *scanner) string() string {
	raw, escaped := s.quoted()
	if !escaped {
		return view(raw[1 : len(raw)-1])
	}
	var text string
	s.check(json.Unmarshal(raw, &text))
	return text
}

// word returns a number, true, false or null.
func (s *scanner) word() string {
	s.peek()
	start := s.at
	for s.at < len(s.data) && s.data[s.at] > ' ' && strings.IndexByte(`,:]}[{"`, s.data[s.at]) < 0 {
		s.at++
	}
	if s.at == start {
		s.want("a value")
		return ""
	}
	return view(s.data[start:s.at])
}

// raw passes over any value and returns its text.
func (s *scanner) raw() []byte {
	s.peek()
	start := s.at
	for depth := 0; s.err == nil; {
		switch c := s.peek(); {
		case c == '"':
			s.quoted()
		case c == '[' || c == '{':
			depth++
			s.at++
		case depth > 0 && (c == ']' || c == '}'):
			depth--
			s.at++
		case depth > 0 && (c == ',' || c == ':'):
			s.at++
		default:
			s.word()
		}
		if depth == 0 && s.err == nil {
			return s.data[start:s.at]
		}
	}
	return nil
}

// Member is a key of a JSON object and its value.
type Member struct {
	Key   string
	Value json.RawMessage
}

// pythonNumbers respells what Python's json module writes for numbers that JSON lacks.
var pythonNumbers = strings.NewReplacer("Infinity", "1e999", "NaN", "null")

// Members returns the members of a JSON object in the file's order.
func Members(data []byte) ([]Member, error) {
	var members []Member
	s := newScanner(data)
	s.object(func(key string) {
		value := s.raw()
		if !json.Valid(value) {
			value = []byte(pythonNumbers.Replace(string(value)))
		}
		if members = append(members, Member{key, value}); s.err == nil && !json.Valid(value) {
			s.fail("the value of %q is not valid JSON: %.40s", key, value)
		}
	})
	return members, s.end()
}
