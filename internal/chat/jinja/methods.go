package jinja

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

func (r *run) method(of any, name string, a arguments) any {
	switch v := of.(type) {
	case undefined:
		fail("%s", describe(v))
	case string:
		r.spend(len(v))
		if result := r.textMethod(v, name, a); result != nil {
			return result
		}
	case *Dict:
		switch name {
		case "get":
			p := a.bind("key", "default")
			if value := r.item(v, p[0]); !is[undefined](value) {
				return value
			}
			return or(p[1], nil)
		case "keys":
			return r.items(v)
		case "values":
			return v.values
		case "items":
			r.spendEach(len(v.keys), 6*stepCost)
			pairs := make([]any, len(v.keys))
			for i, key := range v.keys {
				pairs[i] = []any{key, v.values[i]}
			}
			return pairs
		}
	}
	panic(failure(describe(of) + ", whose method " + strconv.Quote(name) + " is not supported"))
}

// textMethod returns nil for a method that is not supported.
func (r *run) textMethod(text, name string, a arguments) any {
	argument := func(value any) string { return as[string](value, "a string for "+name) }
	switch name {
	case "strip", "lstrip", "rstrip":
		drop := isSpace
		if chars := or(a.bind("chars")[0], nil); chars != nil {
			set := argument(chars)
			drop = func(c rune) bool { r.spend(len(set)); return strings.ContainsRune(set, c) }
		}
		if name != "rstrip" {
			text = strings.TrimLeftFunc(text, drop)
		}
		if name != "lstrip" {
			text = strings.TrimRightFunc(text, drop)
		}
		return text
	case "startswith", "endswith":
		choices, ok := a.bind("text")[0].([]any)
		if !ok {
			choices = a.bind("text")
		}
		return slices.ContainsFunc(choices, func(choice any) bool {
			part := argument(choice)
			r.spend(stepCost + len(part))
			return name == "startswith" && strings.HasPrefix(text, part) || name == "endswith" && strings.HasSuffix(text, part)
		})
	case "removeprefix":
		return strings.TrimPrefix(text, argument(a.bind("text")[0]))
	case "removesuffix":
		return strings.TrimSuffix(text, argument(a.bind("text")[0]))
	case "split":
		p := a.bind("sep", "maxsplit")
		return r.split(text, or(p[0], nil), integer(or(p[1], -1)))
	case "replace":
		p := a.bind("old", "new", "count")
		r.spendEach(strings.Count(text, argument(p[0])), len(argument(p[1]))+1)
		return strings.Replace(text, argument(p[0]), argument(p[1]), integer(or(p[2], -1)))
	case "count":
		return strings.Count(text, argument(a.bind("text")[0]))
	case "find", "rfind":
		search := strings.Index
		if name == "rfind" {
			search = strings.LastIndex
		}
		if i := search(text, argument(a.bind("text")[0])); i >= 0 {
			return utf8.RuneCountInString(text[:i])
		}
		return -1
	case "join":
		return r.join(text, r.items(a.bind("items")[0]))
	}
	switch name {
	case "upper":
		return r.recase(cases.Upper, text)
	case "lower":
		return r.recase(cases.Lower, text)
	case "capitalize":
		return r.title(text, func(rune) bool { return false })
	case "title":
		return r.title(text, func(c rune) bool { return !unicode.In(c, unicode.Lu, unicode.Ll, unicode.Lt) })
	}
	return nil
}

func (r *run) recase(to func(language.Tag, ...cases.Option) cases.Caser, text string) string {
	r.spendEach(len(text)+4*stepCost, 4)
	return to(language.Und).String(text)
}

// title gives each word a capital and small letters.
func (r *run) title(text string, parts func(rune) bool) string {
	var out strings.Builder
	for text != "" {
		first, size := utf8.DecodeRuneInString(text)
		end := size
		if !parts(first) {
			if end = strings.IndexFunc(text, parts); end < 0 {
				end = len(text)
			}
		}
		out.WriteRune(unicode.ToTitle(first))
		out.WriteString(r.recase(cases.Lower, text[size:end]))
		text = text[end:]
	}
	return out.String()
}

// split cuts at most so many times, or if that is negative everywhere. Without a separator it cuts
// at runs of white space.
func (r *run) split(text string, separator any, most int) (parts []any) {
	if separator == "" {
		fail("split cannot use an empty separator")
	}
	for ; ; most-- {
		r.spend(3 * stepCost)
		var at, size int
		if separator == nil {
			if text = strings.TrimLeftFunc(text, isSpace); text == "" {
				return parts
			}
			at = strings.IndexFunc(text, isSpace)
		} else {
			s := as[string](separator, "a string for split")
			at, size = strings.Index(text, s), len(s)
		}
		if at < 0 || most == 0 {
			return append(parts, text)
		}
		parts, text = append(parts, text[:at]), text[at+size:]
	}
}
