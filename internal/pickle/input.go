package pickle

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxIntBytes bounds an integer, because printing one takes more than linear time.
const maxIntBytes = 4096

var errCut = errors.New("the pickle ends early; the file is cut short")

// input reads the arguments of opcodes. Its first error sticks, and later reads return zeros,
// so that an opcode need not check after each argument.
type input struct {
	r      *bufio.Reader
	offset int64
	limit  int64
	spent  int64
	err    error
}

func (in *input) fail(err error) {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errCut
	}
	if in.err == nil {
		in.err = err
	}
}

func (in *input) failf(format string, args ...any) {
	if in.err == nil {
		in.err = fmt.Errorf("damaged pickle near byte %d: %s", in.offset, fmt.Sprintf(format, args...))
	}
}

// spend charges n bytes of memory to the limit.
func (in *input) spend(n uint64) bool {
	if n > uint64(in.limit-in.spent) {
		in.fail(fmt.Errorf("the pickle needs more than %d MiB of memory, which is the limit; it is damaged or too large", in.limit>>20))
	}
	if in.err != nil {
		return false
	}
	in.spent += int64(n)
	return true
}

// number reads a little-endian unsigned integer of size bytes.
func (in *input) number(size int) uint64 {
	b, err := in.r.Peek(size)
	if err != nil {
		in.fail(err)
		return 0
	}
	var word [8]byte
	copy(word[:], b)
	_, _ = in.r.Discard(size) // Peek has buffered them.
	in.offset += int64(size)
	return binary.LittleEndian.Uint64(word[:])
}

// counted reads a length of size bytes and then that many bytes. Memory grows with the bytes
// that arrive, not with the length that is claimed.
func (in *input) counted(size int) string {
	n := in.number(size)
	if !in.spend(n) {
		return ""
	}
	var s strings.Builder
	for n > 0 {
		b, err := in.r.Peek(int(min(n, uint64(in.r.Size()))))
		if err != nil {
			in.fail(err)
			return ""
		}
		s.Write(b)
		_, _ = in.r.Discard(len(b))
		n -= uint64(len(b))
		in.offset += int64(len(b))
	}
	return s.String()
}

func (in *input) line() string {
	var s strings.Builder
	for {
		b, err := in.r.ReadSlice('\n')
		in.offset += int64(len(b))
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			in.fail(err)
		}
		if !in.spend(uint64(len(b))) {
			return ""
		}
		s.Write(b)
		if err == nil {
			return strings.TrimSuffix(s.String(), "\n")
		}
	}
}

func (in *input) decimal(s string) Value {
	if len(s) <= maxIntBytes {
		if n, ok := new(big.Int).SetString(strings.TrimSuffix(s, "L"), 10); ok {
			return integer(n)
		}
	}
	in.failf("%.40q is not an integer", s)
	return int64(0)
}

// long reads a counted little-endian integer in two's complement.
func (in *input) long(size int) Value {
	b := []byte(in.counted(size))
	if len(b) > maxIntBytes {
		in.failf("an integer of %d bytes", len(b))
		return nil
	}
	slices.Reverse(b)
	n := new(big.Int).SetBytes(b)
	if len(b) > 0 && b[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
	}
	return integer(n)
}

func integer(n *big.Int) Value {
	if n.IsInt64() {
		return n.Int64()
	}
	return BigInt(n.String())
}

// quoted reads the repr of a Python 2 str.
func (in *input) quoted() Bytes {
	s := in.line()
	if len(s) < 2 || s[0] != s[len(s)-1] || (s[0] != '\'' && s[0] != '"') {
		in.failf("a string without quotes")
		return ""
	}
	quote, rest := s[0], s[1:len(s)-1]
	var out []byte
	for rest != "" {
		if rest[0] != '\\' {
			out, rest = append(out, rest[0]), rest[1:]
			continue
		}
		c, _, tail, err := strconv.UnquoteChar(rest, quote)
		if err != nil {
			in.failf("a bad escape in a string")
			return ""
		}
		out, rest = append(out, byte(c)), tail
	}
	return Bytes(out)
}

// rawUnicode reads Python's raw-unicode-escape: Latin-1, with \uXXXX and \UXXXXXXXX.
func (in *input) rawUnicode() string {
	s := in.line()
	var out []byte
	for i := 0; i < len(s); i++ {
		r := rune(s[i])
		if r == '\\' && i+1 < len(s) && s[i+1]|0x20 == 'u' {
			end := i + 6
			if s[i+1] == 'U' {
				end += 4
			}
			n, err := strconv.ParseUint(s[i+2:min(end, len(s))], 16, 31)
			if err != nil || end > len(s) {
				in.failf("a bad escape in a string")
				return ""
			}
			r, i = rune(n), end-1
		}
		if r >= 0xD800 && r < 0xE000 {
			// As the binary protocols spell a lone surrogate, so that callers see one form.
			out = append(out, 0xED, 0x80|byte(r>>6)&0x3F, 0x80|byte(r)&0x3F)
			continue
		}
		out = utf8.AppendRune(out, r)
	}
	return string(out)
}
