// Package pattern finds what a Split or a Replace looks for: a string, or a regular expression as
// the reference's engine, Oniguruma, reads it. It knows nothing of what is done with a match.
package pattern

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
)

// Finder yields the start and end of each match in a text. It is safe for concurrent use.
type Finder func(text string) iter.Seq2[int, int]

// Of returns the finder of a component's pattern.
func Of(c spec.Component) (Finder, error) {
	source, regex := c.Pattern()
	switch {
	case source == "":
		return nil, errors.New(c.Type() + " has an empty pattern")
	case regex:
		return Regex(source)
	}
	return Literal(source), nil
}

// Literal finds s, which must not be empty.
func Literal(s string) Finder {
	return func(text string) iter.Seq2[int, int] {
		return func(yield func(int, int) bool) {
			for at := 0; ; at += len(s) {
				i := strings.Index(text[at:], s)
				if at += i; i < 0 || !yield(at, at+len(s)) {
					return
				}
			}
		}
	}
}

// Chars finds each character for which is holds, or with runs each run of them.
func Chars(is func(rune) bool, runs bool) Finder {
	return func(text string) iter.Seq2[int, int] {
		return func(yield func(int, int) bool) {
			start := -1
			for i, r := range text {
				match := is(r)
				if start >= 0 && (!match || !runs) {
					if !yield(start, i) {
						return
					}
					start = -1
				}
				if match && start < 0 {
					start = i
				}
			}
			if start >= 0 {
				yield(start, len(text))
			}
		}
	}
}

// Regex finds a regular expression.
func Regex(source string) (Finder, error) {
	translated, err := translate(source)
	if err != nil {
		return nil, fmt.Errorf("pattern %q: %w", source, err)
	}
	re, err := regexp2.Compile(translated, regexp2.Multiline)
	if err != nil {
		reason, _, _ := strings.Cut(err.Error(), " in `") // the rest is the translation, which is long
		return nil, fmt.Errorf("pattern %q is not supported: %s", source, reason)
	}
	return func(text string) iter.Seq2[int, int] {
		return func(yield func(int, int) bool) {
			runes := []rune(text)
			passed, offset := 0, 0
			offsetOf := func(index int) int {
				for ; passed < index; passed++ {
					offset += utf8.RuneLen(runes[passed])
				}
				return offset
			}
			// Matching fails only on a timeout, and none is set.
			lastEnd := -1
			for m, _ := re.FindRunesMatch(runes); m != nil; m, _ = re.FindNextMatch(m) {
				if m.Length == 0 && m.Index == lastEnd {
					continue // the reference skips an empty match that touches the one before
				}
				if lastEnd = m.Index + m.Length; !yield(offsetOf(m.Index), offsetOf(lastEnd)) {
					return
				}
			}
		}
	}, nil
}
