package pattern

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
	"github.com/flow/flow/formats/tokenizer/internal/unidata"
)

const longestPattern = 4096

var shorthands = map[byte]string{'s': "space", 'd': "Nd", 'w': "regex_word"}

// translate rewrites a pattern for regexp2. Character classes are spelled out as ranges, because
// regexp2 would take them from Go's Unicode version. What the engines read differently is refused.
func translate(source string) (string, error) {
	if len(source) > longestPattern {
		return "", fmt.Errorf("longer than %d bytes", longestPattern)
	}
	var out strings.Builder
	depth := 0 // of brackets
	for rest := source; rest != ""; {
		c, n := rest[0], 1
		switch {
		case c == '\\' && len(rest) > 1:
			ranges, length, err := classEscape(rest)
			if err != nil {
				return "", err
			}
			if n = length; ranges == "" {
				out.WriteString(rest[:n])
			} else if depth > 0 {
				out.WriteString(ranges)
			} else {
				out.WriteString("[" + ranges + "]")
			}
		case depth > 0 && (strings.HasPrefix(rest, "[^") || strings.HasPrefix(rest, "[:") || strings.HasPrefix(rest, "&&")),
			depth == 0 && (strings.HasPrefix(rest, "(?m") || strings.HasPrefix(rest, "{,")):
			return "", spec.Unsupported("regex syntax", rest[:min(3, len(rest))])
		case c == '[':
			// A class inside a class is their union.
			if depth++; depth == 1 {
				out.WriteByte(c)
			}
		case c == ']' && depth > 0:
			if depth--; depth == 0 {
				out.WriteByte(c)
			}
		default:
			out.WriteByte(c)
		}
		rest = rest[n:]
	}
	return out.String(), nil
}

// classEscape reads the escape that starts s. If it is a class, ranges lists its characters.
func classEscape(s string) (ranges string, length int, err error) {
	letter := s[1] | 0x20
	negated := s[1] != letter
	name, length := shorthands[letter], 2
	if !unicode.IsLetter(rune(s[1])) || s[1] >= 0x80 {
		return "", length, nil
	}
	if end := strings.IndexByte(s, '}'); letter == 'p' && end > 3 && s[2] == '{' {
		name, length = s[3:end], end+1
	} else if name == "" {
		if !strings.Contains("nrtfvxuAzZ", s[1:2]) {
			return "", 0, spec.Unsupported("regex escape", s[:2])
		}
		return "", length, nil
	}
	var spans [][]rune
	for set, rows := range unidata.Load().Sets {
		if set == name && (letter != 'p' || len(set) == 2) || len(set) == 2 && set[:1] == name {
			spans = append(spans, rows...)
		}
	}
	if spans == nil {
		return "", 0, spec.Unsupported("regex class", s[:length])
	}
	slices.SortFunc(spans, func(a, b []rune) int { return cmp.Compare(a[0], b[0]) })
	if negated {
		spans = complement(spans)
	}
	var out strings.Builder
	for _, span := range spans {
		fmt.Fprintf(&out, `\x{%x}-\x{%x}`, span[0], span[1])
	}
	return out.String(), length, nil
}

func complement(spans [][]rune) (rest [][]rune) {
	next := rune(0)
	for _, span := range spans {
		if span[0] > next {
			rest = append(rest, []rune{next, span[0] - 1})
		}
		next = span[1] + 1
	}
	if next <= unicode.MaxRune {
		rest = append(rest, []rune{next, unicode.MaxRune})
	}
	return rest
}
