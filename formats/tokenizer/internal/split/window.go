package split

import (
	"math/bits"
	"unicode/utf8"
	"unsafe"
)

// Window is the number of bytes that are classified at once, a bit each.
const Window = 64

// masks has a bit for each byte of a window, the first byte lowest.
type masks struct {
	letter, digit, white, blank, newline, apostrophe, high uint64
}

// Ends lists in buffer, which must be longer than a Window, where the first words of text end: at
// least one, if text is not empty. No pattern looks back, so the rest is scanned as a new text.
func (s *Scanner) Ends(text string, buffer []int) []int {
	n, at := 0, 0
	for at < len(text) && n+Window <= len(buffer) {
		starts, whole := s.starts(text[at:])
		// Eight at a time, with rubbish past the last, so that the loop's end is easier to predict.
		count := bits.OnesCount64(starts)
		for i := 0; i < count; i += 8 {
			b := (*[8]int)(buffer[n+i:])
			next := func() int {
				start := at + bits.TrailingZeros64(starts)
				starts &= starts - 1
				return start
			}
			b[0], b[1], b[2], b[3], b[4], b[5], b[6], b[7] = next(), next(), next(), next(), next(), next(), next(), next()
		}
		n += count
		switch {
		case whole:
			buffer[n] = len(text)
			n++
		case n == 0 || buffer[n-1] == at:
			buffer[n] = at + s.wordLength(text[at:])
			n++
		}
		at = buffer[n-1]
	}
	return buffer[:n]
}

// starts returns a bit for each word after the first that starts in the first window of text, as
// far as that window can tell, and whether it told for the whole text.
func (s *Scanner) starts(text string) (starts uint64, whole bool) {
	var m masks
	valid := ^uint64(0)
	if len(text) >= Window {
		s.classify(&m, (*[Window]byte)(unsafe.Pointer(unsafe.StringData(text))))
	} else {
		var padded [Window]byte
		copy(padded[:], text)
		s.classify(&m, &padded)
		valid = 1<<len(text) - 1
	}
	whole = len(text) <= Window
	var inner uint64
	if m.high != 0 {
		var known uint64
		if inner, known = s.classifyHigh(&m, text); known != ^uint64(0) {
			valid, whole = valid&known, false
		}
	}
	letters, digits, whites := m.letter&valid, m.digit&valid, m.white&valid
	solid := valid &^ whites
	others := solid &^ (letters | digits)

	if s.digits == 0 {
		starts = (firsts(letters)|firsts(digits)|firsts(others))&^(m.blank<<1) | firsts(whites) | whites&(solid>>1)
	} else {
		newlines := m.newline & valid
		// Adding a bit at the start of a run clears the run: here, the line ends after punctuation.
		free := whites &^ (newlines &^ (newlines + others<<1&newlines))
		spaces := whites &^ newlines
		punctuation := firsts(others) &^ (m.blank << 1)
		afterOneMark := (punctuation<<1 + inner) &^ inner
		starts = punctuation | firsts(letters)&^(spaces<<1|afterOneMark) | s.digitStarts(digits)

		// White space is cut after its last line end, and before its last character.
		indents := spaces
		for more := spaces & (newlines >> 1); more != 0; more = more >> 1 & spaces {
			indents &^= more
		}
		inside := indents&(newlines<<1) | spaces&(solid>>1)
		if !whole {
			inside &= 1<<bits.Len64(solid) - 1 // the last run may go on
		}
		starts |= firsts(free) | inside
	}
	for found := starts & m.apostrophe; found != 0; found &= found - 1 {
		i := bits.TrailingZeros64(found)
		if n := s.contraction(text[i:]); n > 0 {
			starts = starts&^(2<<i) | 1<<(i+n)
		}
	}
	return starts & valid &^ 1, whole
}

// firsts keeps the first bit of each run.
func firsts(mask uint64) uint64 { return mask &^ (mask << 1) }

func (s *Scanner) digitStarts(digits uint64) uint64 {
	if s.digits == 1 {
		return digits
	}
	starts, fourInRow := firsts(digits), digits&(digits>>1)&(digits>>2)&(digits>>3)
	for group := starts & fourInRow; group != 0; group = group << 3 & fourInRow {
		starts |= group << 3
	}
	return starts
}

// classifyHigh adds the characters beyond ASCII to the masks. It returns their bytes after the
// first, and the bytes before the first character that the masks cannot express.
func (s *Scanner) classifyHigh(m *masks, text string) (inner, known uint64) {
	for rest := m.high; rest != 0; {
		i := bits.TrailingZeros64(rest)
		r, size := utf8.DecodeRuneInString(text[i:])
		char := uint64(1<<size-1) << i
		switch c := s.classOfProps(s.u.Props[r]); {
		case c == letter:
			m.letter |= char
		case c == digit && s.digits == 0:
			m.digit |= char
		case c != other:
			return inner, 1<<i - 1
		}
		inner |= char & (char - 1)
		rest &^= char
	}
	return inner, ^uint64(0)
}

// classifyByLanes turns eight rows of lanes, each for eight bytes, into a mask for each lane.
func (s *Scanner) classifyByLanes(m *masks, w *[Window]byte) {
	var r [8]uint64
	for i := range r {
		b := (*[8]byte)(w[8*i:])
		r[i] = s.lanes[b[0]] + 2*s.lanes[b[1]] + 4*(s.lanes[b[2]]+2*s.lanes[b[3]]) +
			16*(s.lanes[b[4]]+2*s.lanes[b[5]]+4*(s.lanes[b[6]]+2*s.lanes[b[7]]))
	}
	const bytes, pairs, halves = 0x00ff00ff00ff00ff, 0x0000ffff0000ffff, 0x00000000ffffffff
	a0, a1 := interleave(r[0], r[1], 8, bytes)
	a2, a3 := interleave(r[2], r[3], 8, bytes)
	a4, a5 := interleave(r[4], r[5], 8, bytes)
	a6, a7 := interleave(r[6], r[7], 8, bytes)
	a0, a2 = interleave(a0, a2, 16, pairs)
	a1, a3 = interleave(a1, a3, 16, pairs)
	a4, a6 = interleave(a4, a6, 16, pairs)
	a5, a7 = interleave(a5, a7, 16, pairs)
	m.letter, m.newline = interleave(a0, a4, 32, halves)
	m.digit, m.apostrophe = interleave(a1, a5, 32, halves)
	m.white, m.high = interleave(a2, a6, 32, halves)
	m.blank, _ = interleave(a3, a7, 32, halves)
}

// interleave is one step of transposing a matrix of bytes.
func interleave(a, b uint64, shift uint, mask uint64) (uint64, uint64) {
	swapped := (a>>shift ^ b) & mask
	return a ^ swapped<<shift, b ^ swapped
}
