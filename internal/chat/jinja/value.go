package jinja

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Dict is a dictionary that keeps its keys in order, as Python's does.
type Dict struct {
	keys   []string
	values []any
}

// Set gives a key its value.
func (d *Dict) Set(key string, value any) {
	if i := slices.Index(d.keys, key); i >= 0 {
		d.values[i] = value
	} else {
		d.keys, d.values = append(d.keys, key), append(d.values, value)
	}
}

func (d *Dict) get(key string) (any, bool) {
	if i := slices.Index(d.keys, key); i >= 0 {
		return d.values[i], true
	}
	return nil, false
}

func (r *run) set(d *Dict, key string, value any) {
	r.spendEach(len(d.keys)+2*stepCost, len(key)+1)
	d.Set(key, value)
}

// The values that only a template makes. A namespace alone can be changed.
type (
	undefined string // its name
	namespace struct{ *Dict }
	function  func(*run, arguments) any
)

func describe(value any) string {
	switch v := value.(type) {
	case undefined:
		return fmt.Sprintf("%.40q is undefined", string(v))
	case nil:
		return "found none"
	case string:
		return fmt.Sprintf("found the string %.20q", v)
	case int, bool:
		return fmt.Sprint("found ", v)
	case []any:
		return "found a list"
	case *Dict:
		return "found a dictionary"
	}
	return "found an object"
}

func as[T any](value any, want string) T {
	v, ok := value.(T)
	if !ok {
		fail("want %s, but %s", want, describe(value))
	}
	return v
}

// integer takes true for 1, as Python does.
func integer(value any) int {
	if b, ok := value.(bool); ok {
		if b {
			return 1
		}
		return 0
	}
	return as[int](value, "a number")
}

// number keeps every number so small that no operation on two overflows.
func number(n int) int {
	if n > math.MaxInt32 || n < -math.MaxInt32 {
		fail("numbers beyond %d are not supported", math.MaxInt32)
	}
	return n
}

func isNumber(value any) bool { return is[int](value) || is[bool](value) }

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}

func truth(value any) bool {
	switch v := value.(type) {
	case nil, undefined:
		return false
	case bool, int:
		return integer(v) != 0
	case string:
		return v != ""
	case []any:
		return len(v) > 0
	case *Dict:
		return len(v.keys) > 0
	}
	return true
}

// isSpace is Python's str.isspace.
func isSpace(c rune) bool { return unicode.IsSpace(c) || c >= 0x1c && c <= 0x1f }

// items returns what a loop over value meets. The caller must not change it.
func (r *run) items(value any) []any {
	switch v := value.(type) {
	case undefined:
		return nil
	case string:
		r.spendEach(len(v), 2*stepCost)
		return r.list(strings.Split(v, ""))
	case *Dict:
		return r.list(v.keys)
	}
	return as[[]any](value, "a list")
}

func (r *run) list(texts []string) []any {
	r.spendEach(len(texts), 2*stepCost)
	list := make([]any, len(texts))
	for i, text := range texts {
		list[i] = text
	}
	return list
}

func keep(items []any, test func(any) bool) []any {
	return slices.DeleteFunc(slices.Clone(items), func(item any) bool { return !test(item) })
}

func (r *run) equal(left, right any) bool {
	r.enter()
	defer r.leave()
	switch a := left.(type) {
	case bool, int:
		return isNumber(right) && integer(a) == integer(right)
	case string:
		b, ok := right.(string)
		r.spend(min(len(a), len(b)))
		return ok && a == b
	case []any:
		b, ok := right.([]any)
		return ok && slices.EqualFunc(a, b, r.equal)
	case *Dict:
		b, ok := right.(*Dict)
		return ok && len(a.keys) == len(b.keys) && !slices.ContainsFunc(a.keys, func(key string) bool {
			return !r.equal(r.item(a, key), r.item(b, key))
		})
	case undefined:
		return is[undefined](right)
	case function:
		return false
	}
	return left == right
}

func (r *run) compare(left, right any) int {
	if a, ok := left.(string); ok {
		r.spend(len(a))
		return cmp.Compare(a, as[string](right, "a string to compare with a string"))
	}
	return cmp.Compare(integer(left), integer(right))
}

func (r *run) contains(whole, part any) bool {
	if text, ok := whole.(string); ok {
		r.spend(len(text))
		return strings.Contains(text, as[string](part, "a string to look for in a string"))
	}
	return slices.ContainsFunc(r.items(whole), func(item any) bool { return r.equal(item, part) })
}

// text is Python's str, for the values that a chat's text is made of.
func (r *run) text(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case undefined:
		return ""
	case nil:
		return "None"
	case int:
		return strconv.Itoa(v)
	case bool:
		if v {
			return "True"
		}
		return "False"
	}
	panic(failure(describe(value) + " to write as text, which is not supported; use tojson or join"))
}

// writeJSON is Python's json.dumps. A negative indent puts all on one line.
func (r *run) writeJSON(out *strings.Builder, value any, indent, level int) {
	r.enter()
	defer r.leave()
	var brackets string
	var d Dict
	switch v := value.(type) {
	case nil:
		out.WriteString("null")
	case bool, int:
		fmt.Fprint(out, v)
	case string:
		r.spendEach(len(v), 6)
		out.WriteByte('"')
		for _, c := range []byte(v) {
			if i := strings.IndexByte("\"\\\b\f\n\r\t", c); i >= 0 {
				out.WriteString(`\` + `"\bfnrt`[i:i+1])
			} else if c < ' ' {
				fmt.Fprintf(out, `\u%04x`, c)
			} else {
				out.WriteByte(c)
			}
		}
		out.WriteByte('"')
	case []any:
		brackets, d.values = "[]", v
	default:
		brackets, d = "{}", *as[*Dict](value, "a value that JSON has")
	}
	if brackets == "" {
		return
	}
	lineBreak := func(level int) {
		if indent >= 0 && len(d.values) > 0 {
			r.spendEach(indent, level)
			out.WriteString("\n" + strings.Repeat(" ", indent*level))
		}
	}
	out.WriteByte(brackets[0])
	for i, item := range d.values {
		if i > 0 && indent < 0 {
			out.WriteString(", ")
		} else if i > 0 {
			out.WriteByte(',')
		}
		if lineBreak(level + 1); d.keys != nil {
			r.writeJSON(out, d.keys[i], indent, level)
			out.WriteString(": ")
		}
		r.writeJSON(out, item, indent, level+1)
	}
	lineBreak(level)
	out.WriteByte(brackets[1])
}
