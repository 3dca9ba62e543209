package normalize

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer/internal/unidata"
)

// form is one of Unicode's four normal forms. x/text has them too, but for a later version of
// Unicode than the reference's, and it puts a joiner into runs of over 30 marks.
type form struct {
	u               *unidata.Tables
	compat, compose bool
	active          unidata.Props // a character with none of these is left alone, and starts a segment
}

// Hangul syllables are made of a leading consonant, a vowel and perhaps a trailing consonant.
const (
	firstLead, leads   = 0x1100, 19
	firstVowel, vowels = 0x1161, 21
	noTrail, trails    = 0x11a7, 28
)

func newForm(name string) *form {
	f := &form{u: unidata.Load(), compat: strings.Contains(name, "K"), compose: strings.HasSuffix(name, "C")}
	if f.active = unidata.Ordered | unidata.HasCanonical; f.compose {
		f.active = unidata.Ordered | unidata.Unstable
	}
	if f.compat {
		f.active |= unidata.HasCompat
	}
	return f
}

func (f *form) append(dst []byte, text string) []byte {
	var buffer [32]rune
	for {
		start := f.quietPrefix(text)
		if start == len(text) {
			return append(dst, text...)
		}
		// The quiet character before may take part.
		_, size := utf8.DecodeLastRuneInString(text[:start])
		dst = append(dst, text[:start-size]...)
		segment, end := buffer[:0], start-size
		for end < len(text) {
			r, size := utf8.DecodeRuneInString(text[end:])
			if end > start && f.u.Props[r]&f.active == 0 {
				break
			}
			segment, end = f.decompose(segment, r), end+size
		}
		if f.reorder(segment); f.compose {
			segment = f.recompose(segment)
		}
		for _, r := range segment {
			dst = utf8.AppendRune(dst, r)
		}
		text = text[end:]
	}
}

// quietPrefix returns the offset of the first active character, or the length of text.
func (f *form) quietPrefix(text string) int {
	for i := 0; i < len(text); {
		if text[i] < utf8.RuneSelf {
			for i++; i+8 <= len(text) && binary.LittleEndian.Uint64([]byte(text[i:i+8]))&0x8080808080808080 == 0; {
				i += 8
			}
			continue
		}
		r, size := utf8.DecodeRuneInString(text[i:])
		if f.u.Props[r]&f.active != 0 {
			return i
		}
		i += size
	}
	return len(text)
}

func (f *form) decompose(dst []rune, r rune) []rune {
	var parts string
	switch p := f.u.Props[r]; {
	case f.compat && p&unidata.HasCompat != 0:
		parts = f.u.Compat[r]
	case p&unidata.HasCanonical == 0:
		return append(dst, r)
	case isSyllable(r):
		n := r - unidata.FirstSyllable
		if dst = append(dst, firstLead+n/(vowels*trails), firstVowel+n/trails%vowels); n%trails != 0 {
			dst = append(dst, noTrail+n%trails)
		}
	default:
		parts = f.u.Canonical[r]
	}
	for _, part := range parts {
		dst = append(dst, part)
	}
	return dst
}

func isSyllable(r rune) bool { return r >= unidata.FirstSyllable && r <= unidata.LastSyllable }

func (f *form) order(r rune) unidata.Props { return f.u.Props[r] & unidata.Ordered }

// reorder sorts each run of marks by combining class.
func (f *form) reorder(segment []rune) {
	for start := 0; start < len(segment); start++ {
		end := start
		for end < len(segment) && f.order(segment[end]) != 0 {
			end++
		}
		if end-start > 1 {
			slices.SortStableFunc(segment[start:end], func(a, b rune) int { return cmp.Compare(f.order(a), f.order(b)) })
		}
		start = end
	}
}

func (f *form) recompose(segment []rune) []rune {
	out, starter := segment[:0], -1
	for _, r := range segment {
		last := len(out) - 1
		if starter >= 0 && (last == starter || f.order(out[last]) < f.order(r)) {
			if joined, ok := f.join(out[starter], r); ok {
				out[starter] = joined
				continue
			}
		}
		if f.order(r) == 0 {
			starter = len(out)
		}
		out = append(out, r)
	}
	return out
}

func (f *form) join(a, b rune) (rune, bool) {
	switch {
	case a >= firstLead && a < firstLead+leads && b >= firstVowel && b < firstVowel+vowels:
		return unidata.FirstSyllable + ((a-firstLead)*vowels+b-firstVowel)*trails, true
	case isSyllable(a) && (a-unidata.FirstSyllable)%trails == 0 && b > noTrail && b < noTrail+trails:
		return a + b - noTrail, true
	}
	joined, ok := f.u.Composed[[2]rune{a, b}]
	return joined, ok
}
