package unidata

// ByteChars is the printable character that stands for each byte in a byte-level vocabulary.
var ByteChars = func() (chars [256]rune) {
	spare := rune(256)
	for b := range chars {
		if b > ' ' && b < 0x7f || b > 0xa0 && b != 0xad {
			chars[b] = rune(b)
		} else {
			chars[b] = spare
			spare++
		}
	}
	return chars
}()

var charBytes = func() (bytes [512]byte) {
	for b, r := range ByteChars {
		bytes[r] = byte(b)
	}
	return bytes
}()

// AppendBytes appends the bytes that a byte-level token stands for. It reports false, and appends
// nothing, if the token has a character that stands for no byte.
func AppendBytes(dst []byte, token string) ([]byte, bool) {
	start := len(dst)
	for _, r := range token {
		if int(r) >= len(charBytes) || ByteChars[charBytes[r]] != r {
			return dst[:start], false
		}
		dst = append(dst, charBytes[r])
	}
	return dst, true
}
