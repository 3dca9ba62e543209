// Package normalize holds the normalizers of tokenizer.json. They take valid UTF-8, and keep no
// offsets. It knows nothing of words or ids.
package normalize

import (
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/flow/flow/formats/tokenizer/internal/pattern"
	"github.com/flow/flow/formats/tokenizer/internal/spec"
	"github.com/flow/flow/formats/tokenizer/internal/unidata"
)

// step appends the normal form of a text, which is not empty.
type step func(dst []byte, text string) []byte

// Normalizer is a list of steps. It is safe for concurrent use.
type Normalizer struct {
	steps []step
	// BySpaces says that a text may be cut next to ASCII white space, which stays white space, and
	// its parts normalized one by one. ByPunctuation says the same of ASCII punctuation.
	BySpaces, ByPunctuation bool
}

// New builds the normalizer that applies list in order.
func New(list []spec.Component) (*Normalizer, error) {
	n := &Normalizer{ByPunctuation: spec.Only(list, "BertNormalizer", "NFD", "NFKD", "Lowercase", "StripAccents")}
	n.BySpaces = spec.Only(list, "BertNormalizer", "NFD", "NFKD", "Lowercase", "StripAccents", "NFC", "NFKC", "Nmt")
	u := unidata.Load()
	for _, c := range list {
		switch kind := c.Type(); kind {
		case "NFC", "NFD", "NFKC", "NFKD":
			n.add(newForm(kind).append)
		case "Lowercase":
			n.add(lowercase)
		case "StripAccents":
			n.add(without(unidata.Combining))
		case "BertNormalizer":
			n.addBert(c)
		case "Nmt":
			n.add(nmt)
		case "Prepend":
			prefix := c.String("prepend")
			n.add(func(dst []byte, text string) []byte { return append(append(dst, prefix...), text...) })
		case "Strip":
			n.add(strip(u, c.Bool("strip_left", false), c.Bool("strip_right", false)))
		case "Replace":
			find, err := pattern.Of(c)
			if err != nil {
				return nil, err
			}
			content := c.String("content")
			n.add(func(dst []byte, text string) []byte { return Replace(dst, text, find, content) })
		case "Precompiled":
			p, err := newPrecompiled(c.String("precompiled_charsmap"))
			if err != nil {
				return nil, err
			}
			n.add(p.append)
			n.BySpaces = len(list) == 1 && p.keepsSpaces()
		default:
			return nil, spec.Unsupported("normalizer", kind)
		}
	}
	return n, nil
}

func (n *Normalizer) add(s step) { n.steps = append(n.steps, s) }

// Buffers is the memory that one worker lends to Apply.
type Buffers [2][]byte

// Apply returns the normal form of text. It is valid until the buffers are used again.
func (n *Normalizer) Apply(buffers *Buffers, text string) string {
	for i, s := range n.steps {
		if text == "" {
			break
		}
		out := s(buffers[i&1][:0], text)
		buffers[i&1], text = out, unsafe.String(unsafe.SliceData(out), len(out))
	}
	return text
}

// Replace appends text with content in place of each match.
func Replace(dst []byte, text string, find pattern.Finder, content string) []byte {
	at := 0
	for start, end := range find(text) {
		dst, at = append(append(dst, text[at:start]...), content...), end
	}
	return append(dst, text[at:]...)
}

func strip(u *unidata.Tables, left, right bool) step {
	return func(dst []byte, text string) []byte {
		if left {
			text = strings.TrimLeftFunc(text, u.IsSpace)
		}
		if right {
			text = strings.TrimRightFunc(text, u.IsSpace)
		}
		return append(dst, text...)
	}
}

// lowercase works character by character, as the reference does: a final sigma gets no special form.
func lowercase(dst []byte, text string) []byte {
	u := unidata.Load()
	for _, r := range text {
		switch {
		case u.Props[r]&unidata.HasLower == 0:
			dst = utf8.AppendRune(dst, r)
		case r < utf8.RuneSelf:
			dst = append(dst, byte(r)|0x20)
		default:
			dst = append(dst, u.Lower[r]...)
		}
	}
	return dst
}

func without(dropped unidata.Props) step {
	u := unidata.Load()
	return func(dst []byte, text string) []byte {
		kept := 0
		for i, r := range text {
			if u.Props[r]&dropped != 0 {
				dst, kept = append(dst, text[kept:i]...), i+utf8.RuneLen(r)
			}
		}
		return append(dst, text[kept:]...)
	}
}

func (n *Normalizer) addBert(c spec.Component) {
	u := unidata.Load()
	var wanted unidata.Props
	if c.Bool("clean_text", true) {
		wanted |= unidata.Unprintable | unidata.Space
	}
	if c.Bool("handle_chinese_chars", true) {
		wanted |= unidata.Chinese
	}
	n.add(func(dst []byte, text string) []byte {
		for _, r := range text {
			switch p := u.Props[r] & wanted; {
			case p == 0:
				dst = utf8.AppendRune(dst, r)
			case p&unidata.Unprintable != 0:
			case p&unidata.Space != 0:
				dst = append(dst, ' ')
			default:
				dst = append(utf8.AppendRune(append(dst, ' '), r), ' ')
			}
		}
		return dst
	})
	lower := c.Bool("lowercase", true)
	if c.Bool("strip_accents", lower) {
		n.add(newForm("NFD").append)
		n.add(without(unidata.Nonspacing))
	}
	if lower {
		n.add(lowercase)
	}
}

func nmt(dst []byte, text string) []byte {
	for _, r := range text {
		switch {
		case strings.ContainsRune("\t\n\f\r\u1680\u200b\u200c\u200d\u200e\u200f\u2028\u2029\u2581\ufeff\ufffd", r):
			dst = append(dst, ' ')
		case r > 0 && r < ' ', r == 0x7f, r == 0x8f, r == 0x9f:
		default:
			dst = utf8.AppendRune(dst, r)
		}
	}
	return dst
}
