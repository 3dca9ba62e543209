// Package split holds the pre-tokenizers of tokenizer.json, which cut valid UTF-8 into words, and
// fast scanners for the common patterns. It knows nothing of vocabularies.
package split

import (
	"fmt"
	"iter"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/flow/flow/formats/tokenizer/internal/pattern"
	"github.com/flow/flow/formats/tokenizer/internal/spec"
	"github.com/flow/flow/formats/tokenizer/internal/unidata"
)

// Sink takes a piece of text, which is never empty and is valid only during the call. First says
// that the piece starts the whole text.
type Sink func(piece string, first bool)

// Stage is a step of pre-tokenizing.
type Stage struct {
	// Into returns, for one worker, a sink that passes its results to next.
	Into func(next Sink) Sink
	// Scanner, if set, finds the same pieces in batches.
	Scanner *Scanner
	// ByteChars says that the stage only turns bytes into their stand-in characters, and Space
	// that it only turns spaces into this. A model can do either as it reads.
	ByteChars bool
	Space     string
}

// Stages returns the steps of a list of pre-tokenizers.
func Stages(list []spec.Component) ([]Stage, error) {
	var all []Stage
	for _, c := range list {
		stages, err := stagesOf(c)
		if err != nil {
			return nil, err
		}
		all = append(all, stages...)
	}
	return all, nil
}

func stagesOf(c spec.Component) ([]Stage, error) {
	u := unidata.Load()
	has := func(p unidata.Props) func(rune) bool { return func(r rune) bool { return u.Props[r]&p != 0 } }
	switch kind := c.Type(); kind {
	case "ByteLevel":
		var stages []Stage
		if c.Bool("add_prefix_space", true) {
			stages = append(stages, prepending(" ", false))
		}
		if c.Bool("use_regex", true) {
			stages = append(stages, scanning(Known(GPT2Pattern)))
		}
		return append(stages, byteChars()), nil
	case "Metaspace":
		return metaspace(c)
	case "Split":
		source, regex := c.Pattern()
		behavior, invert := c.String("behavior"), c.Bool("invert", false)
		// A known pattern matches every character, so keeping its matches is isolating them.
		if s := Known(source); s != nil && regex && (behavior == "Isolated" || behavior == "Removed" && invert) {
			return []Stage{scanning(s)}, nil
		}
		find, err := pattern.Of(c)
		if err != nil {
			return nil, err
		}
		return delimited(find, behavior, invert)
	case "WhitespaceSplit":
		return []Stage{byClass(u, 0, 0)}, nil
	case "Whitespace":
		return []Stage{byClass(u, unidata.Word, 0)}, nil
	case "BertPreTokenizer":
		return []Stage{byClass(u, 0, unidata.Punctuation)}, nil
	case "Punctuation":
		behavior := c.String("behavior")
		if behavior == "" {
			behavior = "Isolated"
		}
		return delimited(pattern.Chars(has(unidata.Punctuation), false), behavior, false)
	case "Digits":
		return delimited(pattern.Chars(has(unidata.Numeric), !c.Bool("individual_digits", false)), "Isolated", false)
	case "CharDelimiterSplit":
		if utf8.RuneCountInString(c.String("delimiter")) != 1 {
			return nil, fmt.Errorf("pre-tokenizer %s: delimiter must be one character", kind)
		}
		return delimited(pattern.Literal(c.String("delimiter")), "Removed", false)
	default:
		return nil, spec.Unsupported("pre-tokenizer", kind)
	}
}

func metaspace(c spec.Component) ([]Stage, error) {
	mark := c.String("replacement")
	if utf8.RuneCountInString(mark) != 1 {
		return nil, fmt.Errorf("pre-tokenizer Metaspace: replacement %q is not one character", mark)
	}
	var stages []Stage
	switch scheme := c.PrependScheme(); scheme {
	case "always", "first":
		stages = append(stages, prepending(mark, scheme == "first"))
	case "never":
	default:
		return nil, spec.Unsupported("Metaspace prepend_scheme", scheme)
	}
	stages = append(stages, Spaces(mark))
	if !c.Bool("split", true) {
		return stages, nil
	}
	cut, err := delimited(pattern.Literal(mark), "MergedWithNext", false)
	return append(stages, cut...), err
}

// rewriting makes a stage of a function that appends the new form of a piece.
func rewriting(rewrite func(dst []byte, piece string, first bool) []byte) Stage {
	return Stage{Into: func(next Sink) Sink {
		var buffer []byte
		return func(piece string, first bool) {
			buffer = rewrite(buffer[:0], piece, first)
			next(unsafe.String(unsafe.SliceData(buffer), len(buffer)), first)
		}
	}}
}

// prepending puts a space before a piece that starts with neither a space nor mark.
func prepending(mark string, onlyFirst bool) Stage {
	return rewriting(func(dst []byte, piece string, first bool) []byte {
		if (first || !onlyFirst) && piece[0] != ' ' && !strings.HasPrefix(piece, mark) {
			dst = append(dst, ' ')
		}
		return append(dst, piece...)
	})
}

// Spaces returns the stage that turns each space into mark.
func Spaces(mark string) Stage {
	s := rewriting(func(dst []byte, piece string, _ bool) []byte {
		for {
			before, after, found := strings.Cut(piece, " ")
			if dst = append(dst, before...); !found {
				return dst
			}
			dst, piece = append(dst, mark...), after
		}
	})
	s.Space = mark
	return s
}

func byteChars() Stage {
	s := rewriting(func(dst []byte, piece string, _ bool) []byte {
		for _, b := range []byte(piece) {
			dst = utf8.AppendRune(dst, unidata.ByteChars[b])
		}
		return dst
	})
	s.ByteChars = true
	return s
}

func scanning(s *Scanner) Stage {
	return Stage{Scanner: s, Into: func(next Sink) Sink {
		buffer := make([]int, 2*Window)
		return func(text string, first bool) {
			for text != "" {
				start := 0
				for _, end := range s.Ends(text, buffer) {
					next(text[start:end], first)
					start, first = end, false
				}
				text = text[start:]
			}
		}
	}}
}

// byClass drops white space, and cuts where the property grouped changes and around each
// character that has the property alone.
func byClass(u *unidata.Tables, grouped, alone unidata.Props) Stage {
	return Stage{Into: func(next Sink) Sink {
		return func(text string, first bool) {
			start, before := 0, unidata.Space
			for i, r := range text {
				p := u.Props[r] & (unidata.Space | grouped | alone)
				if p == before && p&alone == 0 {
					continue
				}
				if before&unidata.Space == 0 {
					next(text[start:i], first && start == 0)
				}
				start, before = i, p
			}
			if before&unidata.Space == 0 {
				next(text[start:], first && start == 0)
			}
		}
	}}
}

// delimited cuts at the matches of find, or with invert at what lies between them.
func delimited(find pattern.Finder, behavior string, invert bool) ([]Stage, error) {
	// joins says whether a part stays with the part before it, given which are delimiters.
	joins, ok := map[string]func(before, this bool) bool{
		"Removed":            func(_, _ bool) bool { return false },
		"Isolated":           func(_, _ bool) bool { return false },
		"Contiguous":         func(before, this bool) bool { return before == this },
		"MergedWithPrevious": func(before, this bool) bool { return this && !before },
		"MergedWithNext":     func(before, this bool) bool { return before && !this },
	}[behavior]
	if !ok {
		return nil, spec.Unsupported("split behavior", behavior)
	}
	remove := behavior == "Removed"
	return []Stage{{Into: func(next Sink) Sink {
		return func(text string, first bool) {
			start, end, before, begun := 0, 0, false, false
			flush := func() {
				if start < end && (!remove || !before) {
					next(text[start:end], first && start == 0)
				}
				start = end
			}
			for partEnd, matched := range parts(text, find) {
				if begun && !joins(before, matched != invert) {
					flush()
				}
				end, before, begun = partEnd, matched != invert, true
			}
			flush()
		}
	}}}, nil
}

// parts yields the end of each match and of each gap between matches, and which it is.
func parts(text string, find pattern.Finder) iter.Seq2[int, bool] {
	return func(yield func(int, bool) bool) {
		at := 0
		for start, end := range find(text) {
			if start > at && !yield(start, false) || !yield(end, true) {
				return
			}
			at = end
		}
		if at < len(text) {
			yield(len(text), false)
		}
	}
}
