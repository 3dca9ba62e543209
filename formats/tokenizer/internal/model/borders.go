package model

import (
	"math/bits"
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer/internal/unidata"
)

// What may join two bytes.
const (
	never    = 0
	someChar = 1 // merges of whole characters, listed in borders.chars
	always   = 2
)

const charPairBits = 21

// borders knows the places that no merge can cross. A merge joins the end of one token to the
// start of another; where no merge joins what stands on the two sides, the sides never meet, and
// each gets the ids that it would get alone.
type borders struct {
	bytes [1 << 16]uint8
	chars [1 << charPairBits / 64]uint64 // by hash: a false hit only loses a cut
}

// edge is the first or last byte of a token, and the character there, or -1 if it is cut.
type edge struct {
	char rune
	b    byte
}

func newBorders(m *BPE) *borders {
	// Unknown characters fuse or vanish, and a prefix or suffix depends on where the word ends.
	if m.single == nil || !m.reading.Bytes && !m.spellsEverything() {
		return nil
	}
	type ends struct {
		first, last edge
		opaque      bool // its text is not what it stands for
	}
	tokens := make([]ends, m.Vocab.Size())
	var buffer []byte
	for id, token := range m.Vocab.All {
		if m.reading.Bytes {
			buffer, _ = unidata.AppendBytes(buffer[:0], token)
			token = view(buffer)
		}
		if token == "" {
			continue // no word holds it
		}
		tokens[id].first = edge{wholeChar(utf8.DecodeRuneInString(token)), token[0]}
		tokens[id].last = edge{wholeChar(utf8.DecodeLastRuneInString(token)), token[len(token)-1]}
	}
	for _, id := range m.fallback {
		if id >= 0 && !m.reading.Bytes {
			tokens[id].opaque = true
		}
	}
	space := rune(-2)
	if m.reading.Space != "" {
		space, _ = utf8.DecodeRuneInString(m.reading.Space)
	}
	b := &borders{}
	for _, merge := range m.Merges {
		left, right := &tokens[merge.Left], &tokens[merge.Right]
		if left.opaque || right.opaque {
			return nil
		}
		b.join(left.last, right.first, space)
	}
	for before := range 256 {
		for after := range 256 {
			dropped := m.reading.Bytes && (m.single[before] < 0 || m.single[after] < 0)
			if dropped || !utf8.RuneStart(byte(after)) {
				b.bytes[before|after<<8] = always
			}
		}
	}
	return b
}

func wholeChar(r rune, size int) rune {
	if r == utf8.RuneError && size == 1 {
		return -1
	}
	return r
}

func (b *borders) join(left, right edge, space rune) {
	if left.char == space {
		b.join(edge{' ', ' '}, right, -2)
	}
	if right.char == space {
		b.join(left, edge{' ', ' '}, -2)
	}
	if left.char == space && right.char == space {
		b.join(edge{' ', ' '}, edge{' ', ' '}, -2)
	}
	how := &b.bytes[uint16(left.b)|uint16(right.b)<<8]
	if left.char < 0 || right.char < 0 || left.char|right.char < utf8.RuneSelf {
		*how = always
		return
	}
	*how = max(*how, someChar)
	i := charPair(left.char, right.char)
	b.chars[i/64] |= 1 << (i % 64)
}

func charPair(a, b rune) uint64 {
	return (uint64(a)<<21 | uint64(b)) * 0x9e3779b97f4a7c15 >> (64 - charPairBits)
}

// pieceLength returns the first place in word that no merge crosses, or its end.
func (b *borders) pieceLength(word string) int {
	for i := 1; i < len(word); i++ {
		switch b.bytes[uint16(word[i-1])|uint16(word[i])<<8] {
		case never:
			return i
		case someChar:
			before, _ := utf8.DecodeLastRuneInString(word[:i])
			after, _ := utf8.DecodeRuneInString(word[i:])
			if pair := charPair(before, after); b.chars[pair/64]&(1<<(pair%64)) == 0 {
				return i
			}
		}
	}
	return len(word)
}

// CanCut reports whether Ends may be used.
func (b *BPE) CanCut() bool { return b.borders != nil && !b.IgnoreMerges }

// Ends cuts a text that no pre-tokenizer has cut, as SentencePiece's are not, into words short
// enough to come again. It lists in buffer, which must hold more than 64, where the first end.
func (b *BPE) Ends(text string, buffer []int) []int {
	table := &b.borders.bytes
	n, at := 0, 1
	for ; at < len(text) && n+64 < len(buffer); at += 64 {
		window := text[at-1 : min(at+64, len(text))]
		var cuts uint64
		for i := len(window) - 2; i >= 0; i-- {
			// Only never, less one, has its top bit set.
			cuts = cuts*2 + (uint64(table[uint16(window[i])|uint16(window[i+1])<<8])-1)>>63
		}
		for ; cuts != 0; cuts &= cuts - 1 {
			buffer[n] = at + bits.TrailingZeros64(cuts)
			n++
		}
	}
	if at >= len(text) {
		buffer[n] = len(text)
		n++
	}
	return buffer[:n]
}
