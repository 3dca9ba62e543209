package normalize

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer/internal/unidata"
)

// precompiled is SentencePiece's character map: a double-array trie, in the layout of Darts-clone,
// whose values point into a list of replacements that each end with a zero byte.
type precompiled struct {
	u            *unidata.Tables
	units        []uint32
	replacements string
}

func newPrecompiled(encoded string) (*precompiled, error) {
	damaged := errors.New("normalizer Precompiled: precompiled_charsmap is empty or damaged")
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(data) < 8 {
		return nil, damaged
	}
	size, data := int(binary.LittleEndian.Uint32(data)), data[4:]
	if size < 4 || size > len(data) || !utf8.Valid(data[size:]) {
		return nil, damaged
	}
	p := &precompiled{u: unidata.Load(), units: make([]uint32, size/4), replacements: string(data[size:])}
	for i := range p.units {
		p.units[i] = binary.LittleEndian.Uint32(data[4*i:])
	}
	return p, nil
}

func (p *precompiled) unit(node uint32) uint32 {
	if int(node) >= len(p.units) {
		return 0
	}
	return p.units[node]
}

func offset(unit uint32) uint32 { return unit >> 10 << (unit & (1 << 9) >> 6) }

// step follows a byte from a node.
func (p *precompiled) step(node uint32, b byte) (next uint32, leaf, ok bool) {
	node ^= uint32(b)
	unit := p.unit(node)
	return node ^ offset(unit), unit&(1<<8) != 0, b != 0 && unit&(1<<31|0xff) == uint32(b)
}

// lookup returns the replacement of the shortest key that starts s.
func (p *precompiled) lookup(s string) (string, bool) {
	node := offset(p.units[0])
	for i := range len(s) {
		next, leaf, ok := p.step(node, s[i])
		if !ok {
			break
		}
		if node = next; leaf {
			at := int(p.unit(node) &^ (1 << 31))
			if at >= len(p.replacements) || !utf8.RuneStart(p.replacements[at]) {
				break
			}
			replacement, _, _ := strings.Cut(p.replacements[at:], "\x00")
			return replacement, true
		}
	}
	return "", false
}

// append follows the reference, not SentencePiece: a grapheme of under six bytes is replaced whole
// if any key starts it, and other graphemes go character by character.
func (p *precompiled) append(dst []byte, text string) []byte {
	for text != "" {
		grapheme := text[:graphemeLength(p.u, text)]
		text = text[len(grapheme):]
		if len(grapheme) < 6 {
			if replacement, ok := p.lookup(grapheme); ok {
				dst = append(dst, replacement...)
				continue
			}
		}
		for i, r := range grapheme {
			char := grapheme[i : i+utf8.RuneLen(r)]
			if len(char) < len(grapheme) {
				if replacement, ok := p.lookup(char); ok {
					char = replacement
				}
			}
			dst = append(dst, char...)
		}
	}
	return dst
}

// keepsSpaces reports whether ASCII white space stays white space whatever stands next to it.
func (p *precompiled) keepsSpaces() bool {
	for _, space := range []string{" ", "\t", "\n", "\r"} {
		_, _, startsKey := p.step(offset(p.units[0]), space[0])
		if replacement, _ := p.lookup(space); startsKey && replacement != " " && replacement != space {
			return false
		}
	}
	// These characters form one grapheme with a space after them.
	for _, span := range p.u.Sets["prepend"] {
		for r := span[0]; r <= span[1]; r++ {
			for _, s := range []string{" ", " \u0301"} {
				if _, replaced := p.lookup(string(r) + s); replaced {
					return false
				}
			}
		}
	}
	return true
}
