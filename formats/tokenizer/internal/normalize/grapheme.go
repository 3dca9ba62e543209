package normalize

import (
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer/internal/unidata"
)

const zeroWidthJoiner = 0x200d

// graphemeLength returns the bytes in the extended grapheme cluster that starts text (UAX #29).
// Flags are not paired: each half is long enough that pairing changes nothing for Precompiled.
func graphemeLength(u *unidata.Tables, text string) int {
	last, end := utf8.DecodeRuneInString(text)
	if u.Props[last]&unidata.Control != 0 {
		if last == '\r' && len(text) > 1 && text[1] == '\n' {
			return 2
		}
		return end
	}
	var emoji, joined, conjunct, linked bool
	for end < len(text) {
		before := u.Props[last]
		joined = emoji && last == zeroWidthJoiner
		emoji = before&unidata.Pictograph != 0 || emoji && before&unidata.PictographExtend != 0
		inside := conjunct && before&unidata.ConjunctExtend != 0
		linked = inside && (linked || before&unidata.Linker != 0)
		conjunct = inside || before&unidata.Consonant != 0

		r, size := utf8.DecodeRuneInString(text[end:])
		p := u.Props[r]
		together := p&unidata.Extend != 0 || before&unidata.Prepend != 0 && p&unidata.Control == 0 ||
			joined && p&unidata.Pictograph != 0 || linked && p&unidata.Consonant != 0 || hangulJoins(last, r)
		if !together {
			break
		}
		last, end = r, end+size
	}
	return end
}

func hangulJoins(a, b rune) bool {
	if a < 0x1100 {
		return false
	}
	lead := func(r rune) bool { return r >= 0x1100 && r <= 0x115f || r >= 0xa960 && r <= 0xa97c }
	vowel := func(r rune) bool { return r >= 0x1160 && r <= 0x11a7 || r >= 0xd7b0 && r <= 0xd7c6 }
	trail := func(r rune) bool { return r >= 0x11a8 && r <= 0x11ff || r >= 0xd7cb && r <= 0xd7fb }
	switch {
	case lead(a):
		return lead(b) || vowel(b) || isSyllable(b)
	case vowel(a) || isSyllable(a) && (a-unidata.FirstSyllable)%trails == 0:
		return vowel(b) || trail(b)
	}
	return (trail(a) || isSyllable(a)) && trail(b)
}
