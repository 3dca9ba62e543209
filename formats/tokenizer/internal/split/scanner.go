package split

import (
	"strings"
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer/internal/unidata"
)

// The patterns that have a hand-written scanner.
const (
	GPT2Pattern      = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	Llama3Pattern    = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	QwenPattern      = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	QwenMarksPattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// class is a bit in a set of classes, and the number of a byte's lane in Scanner.lanes.
type class uint8

const (
	letter class = iota
	digit
	white   // any white space
	blank   // U+0020
	newline // CR or LF
	apostrophe
	high  // a byte of a character beyond ASCII
	other // has no lane
)

// Scanner cuts a whole text into words. It is safe for concurrent use.
type Scanner struct {
	u *unidata.Tables
	// lanes has, for each byte, the lowest bit set in the lane of each of its classes. Shifting
	// and joining eight of them classifies eight bytes at once.
	lanes [256]uint64
	// tables has the same for vector instructions: each class's ASCII bytes, by low and high four bits.
	tables  [high][16]byte
	letters unidata.Props // zero if every character beyond ASCII counts as a letter
	digits  int           // the most in one word; zero for GPT-2's pattern, which has other rules too
}

// Known returns the scanner for a pattern, or nil if it has none.
func Known(pattern string) *Scanner {
	s := &Scanner{u: unidata.Load(), letters: unidata.Letter}
	switch strings.NewReplacer("\r", `\r`, "\n", `\n`).Replace(pattern) {
	case GPT2Pattern:
	case Llama3Pattern:
		s.digits = 3
	case QwenPattern:
		s.digits = 1
	case QwenMarksPattern:
		s.digits, s.letters = 1, unidata.Letter|unidata.Mark
	default:
		return nil
	}
	for b := range utf8.RuneSelf {
		s.mark(s.classOfProps(s.u.Props[b]), byte(b))
	}
	s.mark(apostrophe, '\'')
	s.mark(blank, ' ')
	s.mark(newline, '\r', '\n')
	for b := utf8.RuneSelf; b < 256; b++ {
		s.mark(high, byte(b))
	}
	return s
}

// Coarse returns a scanner that cuts only next to ASCII white space, or with punctuation also next
// to ASCII punctuation.
func Coarse(punctuation bool) *Scanner {
	s := &Scanner{u: unidata.Load()}
	for b := range 256 {
		switch {
		case b == ' ' || b == '\t' || b == '\n' || b == '\r':
			s.mark(white, byte(b))
		case !punctuation || b >= utf8.RuneSelf || s.u.Props[b]&unidata.Punctuation == 0:
			s.mark(letter, byte(b))
		}
	}
	s.mark(blank, ' ')
	return s
}

func (s *Scanner) mark(c class, bytes ...byte) {
	for _, b := range bytes {
		if c != other {
			s.lanes[b] |= 1 << (8 * c)
		}
		if c < high && b < utf8.RuneSelf {
			s.tables[c][b&15] |= 1 << (b >> 4)
		}
	}
}

func (s *Scanner) classOfProps(p unidata.Props) class {
	switch {
	case p&s.letters != 0:
		return letter
	case p&unidata.Number != 0:
		return digit
	case p&unidata.Space != 0:
		return white
	}
	return other
}

// classAt returns the class and length of the character at i. At the end the length is zero.
func (s *Scanner) classAt(text string, i int) (class, int) {
	if i >= len(text) {
		return high, 0
	}
	switch lanes := s.lanes[text[i]]; {
	case lanes&(1<<(8*letter)) != 0:
		return letter, 1
	case lanes&(1<<(8*digit)) != 0:
		return digit, 1
	case lanes&(1<<(8*white)) != 0:
		return white, 1
	case lanes&(1<<(8*high)) == 0:
		return other, 1
	}
	r, size := utf8.DecodeRuneInString(text[i:])
	return s.classOfProps(s.u.Props[r]), size
}

// run returns the end of the characters of class c from i on.
func (s *Scanner) run(text string, i int, c class) int {
	for {
		next, size := s.classAt(text, i)
		if next != c {
			return i
		}
		i += size
	}
}

// contraction returns the length of the 's, 'll or the like that starts text, or zero.
func (s *Scanner) contraction(text string) int {
	if len(text) < 2 || s.lanes[text[0]]&(1<<(8*apostrophe)) == 0 {
		return 0
	}
	var two [2]byte
	if copy(two[:], text[1:]); s.digits > 0 {
		if string(two[:]) == "ſ" { // it folds to s
			return 3
		}
		two[0], two[1] = two[0]|0x20, two[1]|0x20
	}
	switch {
	case two[0] == 's' || two[0] == 't' || two[0] == 'm' || two[0] == 'd':
		return 2
	case string(two[:]) == "re" || string(two[:]) == "ve" || string(two[:]) == "ll":
		return 3
	}
	return 0
}

// wordLength matches the pattern at the start of text, a character at a time. It serves where a
// window holds no whole word.
func (s *Scanner) wordLength(text string) int {
	if n := s.contraction(text); n > 0 {
		return n
	}
	first, size := s.classAt(text, 0)
	second, _ := s.classAt(text, size)
	if s.digits == 0 {
		switch {
		case first != white:
			return s.run(text, size, first)
		case text[0] == ' ' && second != white && len(text) > 1:
			return s.run(text, 1, second)
		}
		return whiteLength(text, s.run(text, size, white))
	}
	switch {
	case first == digit:
		for range s.digits - 1 {
			if next, n := s.classAt(text, size); next == digit {
				size += n
			}
		}
		return size
	case first == letter || second == letter && text[0] != '\r' && text[0] != '\n':
		return s.run(text, size, letter)
	case first == other || text[0] == ' ' && second == other:
		return len(text) - len(strings.TrimLeft(text[s.run(text, size, other):], "\r\n"))
	}
	end := s.run(text, size, white)
	if last := strings.LastIndexAny(text[:end], "\r\n"); last >= 0 {
		return last + 1
	}
	return whiteLength(text, end)
}

// whiteLength leaves the last character of a run of white space to the word after it.
func whiteLength(text string, end int) int {
	if _, size := utf8.DecodeLastRuneInString(text[:end]); end < len(text) && end > size {
		return end - size
	}
	return end
}
