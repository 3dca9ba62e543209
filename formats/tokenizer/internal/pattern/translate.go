package pattern

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
	"github.com/flow/flow/formats/tokenizer/internal/unidata"
)

const (
	longestPattern = 4096
	foldGroup      = "(?i:"
)

var (
	options = regexp.MustCompile(`^\(\?[-a-zA-Z]`)
	// ligatures is the letters that one character, like ß, stands for when case is ignored.
	ligatures = regexp.MustCompile(`^(?i:s[st]|f[fil])`)
	// latinNumbers are word characters to Oniguruma, but only outside brackets.
	latinNumbers = [][]rune{{'²', '³'}, {'¹', '¹'}, {'¼', '¾'}}
)

var shorthands = map[byte]string{'s': "space", 'd': "Nd", 'w': "regex_word"}

// translate rewrites a pattern for regexp2. Character classes are spelled out as ranges, because
// regexp2 would take them from Go's Unicode version. What the engines read differently is refused.
func translate(source string) (string, error) {
	if len(source) > longestPattern {
		return "", fmt.Errorf("longer than %d bytes", longestPattern)
	}
	var out strings.Builder
	depth := 0                // of brackets
	groups, foldFrom := 0, -1 // the open groups, and how many were open where (?i: began
	for rest := source; rest != ""; {
		c, n := rest[0], 1
		switch {
		case c == '\\' && len(rest) > 1:
			ranges, length, err := classEscape(rest, depth > 0)
			if err != nil {
				return "", err
			}
			if foldFrom >= 0 && unicode.IsLetter(rune(rest[1])) && !strings.Contains("nrtfvsSdD", rest[1:2]) {
				return "", spec.Unsupported("case-insensitive regex escape", rest[:length])
			}
			if n = length; ranges == "" {
				out.WriteString(rest[:n])
			} else if depth > 0 {
				out.WriteString(ranges)
			} else {
				out.WriteString("[" + ranges + "]")
			}
		case depth > 0 && (strings.HasPrefix(rest, "[^") || strings.HasPrefix(rest, "[:") || strings.HasPrefix(rest, "&&")),
			depth == 0 && (options.MatchString(rest) && !strings.HasPrefix(rest, foldGroup) || strings.HasPrefix(rest, "{,")):
			return "", spec.Unsupported("regex syntax", rest[:min(3, len(rest))])
		case c == '(' && depth == 0:
			if out.WriteByte(c); strings.HasPrefix(rest, foldGroup) {
				if n = len(foldGroup); foldFrom < 0 {
					foldFrom = groups
				}
				out.WriteString("?:")
			}
			groups++
		case c == ')' && depth == 0:
			if groups--; groups == foldFrom {
				foldFrom = -1
			}
			out.WriteByte(c)
		case foldFrom >= 0 && (c >= utf8.RuneSelf || depth > 0 && c == '-' || ligatures.MatchString(rest) && depth == 0):
			return "", spec.Unsupported("case-insensitive regex text", strings.ToValidUTF8(rest[:min(4, len(rest))], ""))
		case foldFrom >= 0 && unicode.IsLetter(rune(c)) && depth > 0:
			out.WriteString(everyCase(rune(c)))
		case foldFrom >= 0 && unicode.IsLetter(rune(c)):
			out.WriteString("[" + everyCase(rune(c)) + "]")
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

// everyCase returns the characters that Oniguruma takes for an ASCII letter when it ignores case.
// regexp2 would miss the long s.
func everyCase(letter rune) string {
	all := string(letter)
	for r := unicode.SimpleFold(letter); r != letter; r = unicode.SimpleFold(r) {
		all += string(r)
	}
	return all
}

// classEscape reads the escape that starts s. If it is a class, ranges lists its characters.
func classEscape(s string, inBrackets bool) (ranges string, length int, err error) {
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
	if letter == 'w' && !inBrackets {
		spans = append(spans, latinNumbers...)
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
