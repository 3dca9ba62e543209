package jinja

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

func (r *run) filter(name string, value any, a arguments) any {
	r.enter()
	defer r.leave()
	if test, ok := strings.CutPrefix(name, negatedPrefix); ok {
		return !r.test(test, value, a)
	}
	if test, ok := strings.CutPrefix(name, testPrefix); ok {
		return r.test(test, value, a)
	}
	switch name {
	case "trim":
		return r.method(r.text(value), "strip", a)
	case "upper", "lower", "capitalize", "replace":
		return r.method(r.text(value), name, a)
	case "title":
		a.bind()
		return r.title(r.text(value), func(c rune) bool { return isSpace(c) || strings.ContainsRune("-({[<", c) })
	case "string", "safe":
		a.bind()
		return r.text(value)
	case "int":
		if a.bind(); isNumber(value) {
			return integer(value)
		}
		r.spend(len(r.text(value)))
		n, err := strconv.Atoi(strings.TrimFunc(r.text(value), isSpace))
		if err != nil {
			fail("int is supported only for whole numbers, but %s", describe(value))
		}
		return number(n)
	case "default", "d":
		if p := a.bind("default_value", "boolean"); is[undefined](value) || truth(p[1]) && !truth(value) {
			return or(p[0], "")
		}
		return value
	case "tojson":
		p := a.bind("ensure_ascii", "indent")
		if truth(p[0]) {
			fail("tojson with ensure_ascii is not supported")
		}
		var out strings.Builder
		if or(p[1], nil) == nil {
			r.writeJSON(&out, value, -1, 0)
		} else {
			r.writeJSON(&out, value, max(0, integer(p[1])), 0)
		}
		return out.String()
	case "items":
		if is[undefined](value) {
			return []any{}
		}
		return r.method(value, name, a)
	case "length", "count":
		if a.bind(); is[string](value) {
			r.spend(len(r.text(value)))
			return utf8.RuneCountInString(r.text(value))
		}
		return len(r.items(value))
	case "list", "first", "last", "reverse", "join", "map", "select", "reject", "selectattr", "rejectattr":
		return r.listFilter(name, value, a)
	}
	panic(failure("the filter " + strconv.Quote(name) + " is not supported"))
}

// or returns an argument, or otherwise if it was not given.
func or(argument, otherwise any) any {
	if argument == absent {
		return otherwise
	}
	return argument
}

func (r *run) listFilter(name string, value any, a arguments) any {
	items := r.items(value)
	switch name {
	case "list":
		a.bind()
		return items
	case "first":
		a.bind()
		return r.item(items, 0)
	case "last":
		a.bind()
		return r.item(items, -1)
	}
	r.spendEach(len(items), stepCost)
	items = slices.Clone(items)
	switch name {
	case "reverse":
		a.bind()
		if slices.Reverse(items); is[string](value) {
			return r.join("", items)
		}
		return items
	case "join":
		return r.join(r.text(or(a.bind("d")[0], "")), items)
	case "map":
		for i, item := range items {
			if len(a.list) > 0 {
				items[i] = r.filter(as[string](a.list[0], "a filter's name"), item, arguments{a.list[1:], a.named})
			} else {
				items[i] = r.path(item, a.bind("attribute")[0])
			}
		}
		return items
	}
	return keep(items, func(item any) bool {
		rest := a.list
		if strings.HasSuffix(name, "attr") {
			item, rest = r.path(item, r.item(rest, 0)), rest[1:]
		}
		passed := truth(item)
		if len(rest) > 0 {
			passed = r.test(as[string](rest[0], "a test's name"), item, arguments{rest[1:], a.named})
		}
		return passed == strings.HasPrefix(name, "select")
	})
}

// path follows attributes with dots between them.
func (r *run) path(item, names any) any {
	for name := range strings.SplitSeq(as[string](names, "an attribute's name"), ".") {
		r.spend(stepCost + len(name))
		if i, err := strconv.Atoi(name); err == nil {
			item = r.item(item, i)
		} else {
			item = r.item(item, name)
		}
	}
	return item
}

func (r *run) join(between string, items []any) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = r.text(item)
		r.spend(stepCost + len(texts[i]) + len(between))
	}
	return strings.Join(texts, between)
}

var comparisons = map[string]string{
	"equalto": "==", "eq": "==", "==": "==", "ne": "!=", "!=": "!=", "in": "in",
	"lt": "<", "lessthan": "<", "<": "<", "le": "<=", "<=": "<=",
	"gt": ">", "greaterthan": ">", ">": ">", "ge": ">=", ">=": ">=",
}

func (r *run) test(name string, value any, a arguments) bool {
	if operator, ok := comparisons[name]; ok {
		return truth(r.binary(operator, value, a.bind("other")[0]))
	}
	if name == "divisibleby" {
		return arithmetic("%", integer(value), integer(a.bind("num")[0])) == 0
	}
	switch a.bind(); name {
	case "defined", "undefined":
		return is[undefined](value) == (name == "undefined")
	case "none":
		return value == nil
	case "true", "false":
		return value == (name == "true")
	case "boolean":
		return is[bool](value)
	case "integer":
		return is[int](value)
	case "float":
		return false
	case "number":
		return isNumber(value)
	case "string":
		return is[string](value)
	case "mapping":
		return is[*Dict](value)
	case "iterable", "sequence":
		return is[string](value) || is[[]any](value) || is[*Dict](value) || is[undefined](value)
	case "odd", "even":
		return integer(value)%2 == 0 == (name == "even")
	}
	panic(failure("the test " + strconv.Quote(name) + " is not supported"))
}
