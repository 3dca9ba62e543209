package records

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/flow/flow/formats/records/internal/jsonscan"
)

var (
	utf8Mark = []byte("\xef\xbb\xbf")
	utf16LE  = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	utf16BE  = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
)

// byteOrderMarks has UTF-32 first, whose little-endian mark starts with UTF-16's.
var byteOrderMarks = []struct {
	mark     string
	encoding encoding.Encoding
}{
	{string(utf8Mark), nil},
	{"\xff\xfe\x00\x00", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)},
	{"\x00\x00\xfe\xff", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)},
	{"\xff\xfe", utf16LE},
	{"\xfe\xff", utf16BE},
}

// pythonNames maps Python's names for encodings to the web's.
var pythonNames = map[string]string{
	"utf-8-sig": "utf-8", "latin-1": "latin1", "utf-16-le": "utf-16le", "utf-16-be": "utf-16be",
	"cp932": "shift_jis", "cp936": "gbk", "cp949": "euc-kr", "cp950": "big5", "mac-roman": "macintosh",
}

func (p *Parser) planEncoding() {
	if p.spec.Encoding == "" {
		return
	}
	name := strings.ReplaceAll(strings.ToLower(p.spec.Encoding), "_", "-")
	if web, ok := pythonNames[name]; ok {
		name = web
	}
	e, err := htmlindex.Get(name)
	if err != nil || e == encoding.Replacement {
		p.fault("encoding", "unknown encoding %q; some names are utf-8, utf-16le, windows-1252, windows-1251, shift_jis, gbk and euc-kr", p.spec.Encoding)
	} else if e != unicode.UTF8 {
		p.encoding = e
	}
}

// asUTF8 returns the text that starts with head and goes on in rest, without its byte-order mark,
// and whether it had to be converted.
func (p *Parser) asUTF8(head []byte, rest io.Reader) (io.Reader, bool) {
	e := p.encoding
	if p.spec.Encoding == "" {
		e = unmarkedUTF16(head)
	}
	for _, m := range byteOrderMarks {
		if text, ok := bytes.CutPrefix(head, []byte(m.mark)); ok {
			head, e = text, m.encoding
			break
		}
	}
	r := io.MultiReader(bytes.NewReader(head), rest)
	if e == nil {
		return r, false
	}
	return e.NewDecoder().Reader(r), true
}

// unmarkedUTF16 recognises UTF-16 that is mostly Latin by the zero in every other byte. An array
// of small 16-bit numbers has those too, but also has control characters.
func unmarkedUTF16(head []byte) encoding.Encoding {
	for i, e := range []encoding.Encoding{utf16LE, utf16BE} {
		latin := 0
		for at := 0; at+1 < len(head); at += 2 {
			if low, high := head[at+i], head[at+1-i]; high == 0 {
				if low < ' ' && !jsonscan.IsSpace(low) {
					latin = 0
					break
				}
				latin++
			}
		}
		if latin >= 2 && latin > len(head)/4 {
			return e
		}
	}
	return nil
}

// checkText makes sure that v is UTF-8, by repair if the user has named the encoding.
func (d *decoder) checkText(v *jsonscan.Value) error {
	if d.converted {
		v.Repairs = bytes.Count(v.Text, []byte("\uFFFD"))
	}
	if v.Valid || utf8.Valid(v.Text) {
		return nil
	}
	var fixed []byte
	for rest := v.Text; len(rest) > 0; {
		r, n := utf8.DecodeRune(rest)
		if r == utf8.RuneError && n == 1 {
			if d.spec.Encoding == "" {
				return fmt.Errorf("byte 0x%02X after %q is not UTF-8; set parse.encoding to the file's encoding, "+
					"such as windows-1252, or to utf-8 to replace such bytes", rest[0], lastRunes(fixed, 20))
			}
			v.Repairs++
		}
		fixed, rest = utf8.AppendRune(fixed, r), rest[n:]
	}
	v.Text = fixed
	return nil
}

func lastRunes(text []byte, bytes int) []byte {
	text = text[max(0, len(text)-bytes):]
	for len(text) > 0 && !utf8.RuneStart(text[0]) {
		text = text[1:]
	}
	return text
}
