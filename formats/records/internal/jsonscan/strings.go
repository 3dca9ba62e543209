package jsonscan

import (
	"encoding/binary"
	"math/bits"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	ones  = 0x0101010101010101
	highs = 0x8080808080808080
)

// special sets the high bit of the first byte of w that is a quote, a backslash or a control
// character. Bits above that one mean nothing. Flipping bit 1 makes the quote 0x20, next to the
// control characters, so that one comparison finds both.
func special(w uint64) uint64 {
	return (((w ^ ones*0x02) - ones*0x21) | ((w ^ ones*'\\') - ones)) &^ w & highs
}

func isSpecial(c byte) bool { return c < 0x20 || c == '"' || c == '\\' }

// plainRun returns the offset of the first special byte from i on, or len(in).
func plainRun(in []byte, i int) int {
	for ; i+8 <= len(in); i += 8 {
		if m := special(binary.LittleEndian.Uint64(in[i : i+8])); m != 0 {
			return i + bits.TrailingZeros64(m)>>3
		}
	}
	for i < len(in) && !isSpecial(in[i]) {
		i++
	}
	return i
}

// escapes maps the letter after a backslash to its byte, or to 0.
var escapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// hexDigits maps a digit to its value, and any other byte to -1.
var hexDigits = func() (table [256]int8) {
	for c := range table {
		table[c] = -1
	}
	for n := range int8(16) {
		table["0123456789abcdef"[n]], table["0123456789ABCDEF"[n]] = n, n
	}
	return table
}()

// codeUnit returns the number in the \uXXXX at i, or a negative one if that is not there.
func codeUnit(in []byte, i int) rune {
	if i+6 > len(in) {
		return -1
	}
	e := in[i : i+6]
	if e[0] != '\\' || e[1] != 'u' {
		return -1
	}
	return rune(hexDigits[e[2]])<<12 | rune(hexDigits[e[3]])<<8 | rune(hexDigits[e[4]])<<4 | rune(hexDigits[e[5]])
}

// skipString checks the string whose content starts at i, and returns the offset after it.
func (s *Scanner) skipString(i int) int {
	for {
		i = plainRun(s.in, i)
		switch c := s.at(i); {
		case c == '"':
			return i + 1
		case c == '\\' && escapes[s.at(i+1)] != 0:
			i += 2
		case codeUnit(s.in, i) >= 0:
			i += 6
		default:
			return s.badString(i)
		}
	}
}

func (s *Scanner) badString(i int) int {
	switch {
	case i >= len(s.in):
		return s.expected(i, "a closing quote")
	case s.in[i] == '\\':
		return s.expected(i, "a valid escape")
	}
	return s.fail(i, "a control character inside a string must be escaped")
}

// decodeString is skipString for a wanted string. It stores each word before looking at it, so
// that scanning and copying are one pass; a store past a special byte is overwritten by the next.
func (s *Scanner) decodeString(i int, v *Value) int {
	in := s.in
	out := s.Room(len(in) - i) // No escape is shorter than what it stands for.
	o, read, high := copyEasy(out, in[i:])
	i += read
	var seen uint64
	for {
		if i+8 <= len(in) {
			w := binary.LittleEndian.Uint64(in[i : i+8])
			binary.LittleEndian.PutUint64(out[o:o+8], w)
			seen |= w
			m := special(w)
			if m == 0 {
				i, o = i+8, o+8
				continue
			}
			n := bits.TrailingZeros64(m) >> 3
			i, o = i+n, o+n
		} else {
			for ; i < len(in) && !isSpecial(in[i]); i, o = i+1, o+1 {
				out[o] = in[i]
				seen |= uint64(in[i])
			}
		}
		if i+1 < len(in) && in[i] == '\\' && escapes[in[i+1]] != 0 {
			out[o] = escapes[in[i+1]]
			i, o = i+2, o+1
			continue
		}
		if s.at(i) == '"' {
			v.Kind, v.Valid, v.Text = String, !high && seen&highs == 0, s.Keep(o)
			return i + 1
		}
		r := codeUnit(in, i)
		if r < 0 {
			return s.badString(i)
		}
		for ; r >= 0; r = codeUnit(in, i) {
			if i += 6; utf16.IsSurrogate(r) {
				if r = utf16.DecodeRune(r, codeUnit(in, i)); r == utf8.RuneError {
					v.Repairs++
				} else {
					i += 6
				}
			}
			o += utf8.EncodeRune(out[o:], r)
		}
	}
}

// AppendString appends text as a JSON string. Bytes outside ASCII pass unchecked.
func AppendString(out, text []byte) []byte {
	return append(AppendEscaped(append(out, '"'), text), '"')
}

// AppendEscaped is AppendString without the quotes.
func AppendEscaped(out, text []byte) []byte {
	const hex = "0123456789abcdef"
	for {
		i := plainRun(text, 0)
		if out = append(out, text[:i]...); i == len(text) {
			return out
		}
		switch c := text[i]; c {
		case '"', '\\':
			out = append(out, '\\', c)
		case '\n':
			out = append(out, '\\', 'n')
		default:
			out = append(out, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
		text = text[i+1:]
	}
}

// End returns the length of the value that starts in, or -1 if in ends first. It only matches
// brackets and quotes, and leaves every other check to Extract.
func End(in []byte) int {
	depth := 0
	for i := 0; i < len(in); i++ {
		switch c := in[i]; c {
		case '"':
			// A line break also ends a string, so that a lost quote spoils no more than its line.
			for i = plainRun(in, i+1); i < len(in) && in[i] != '"' && in[i] != '\n'; i = plainRun(in, i+1) {
				if in[i] == '\\' {
					i++
				}
			}
			if depth == 0 && i < len(in) {
				return i + 1
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return max(i, 1)
			} else if depth == 0 {
				return i + 1
			}
		case ',', '\n':
			if depth == 0 {
				return max(i, 1)
			}
		}
	}
	return -1
}
