package tokenizer

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"unicode"
	"unicode/utf8"
)

// fragments are the strings at which tokenizers go wrong.
var fragments = []string{
	" ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\r", "\t", "\v", "\f", "\x00", "\x1c", "\x7f", "\u0085", "\u00a0",
	"\u2028", "\u3000", "\u180e", "\u200b", "\u200d", "\ufeff", "\ufffd", "▁", "▁▁", "Ġ", "##", "_", "<0x0A>",
	"'s", "'S", "'t", "'re", "'VE", "'m", "'ll", "'Ll", "'d", "'ſ", "'", "n't", " do not", ".", ",", "!?", "--", "></", "=",
	"1", "12", "1234567", "٣", "½", "²", "the", " the", "The", "ing", "a", "e", "token", "İ", "ı", "ß", "Σ", "ΟΔΟΣ", "ǅ", "ﬁ", "Ａ",
	"é", "e\u0301", "\u0301", "\u0323\u0307", "\u0338", "\u0344", "Å", "猫", "中文", "。", "ｶﾞ", "한", "\u1112\u1161\u11ab", "\u1161",
	"क्षि", "\u0958", "\u094d", "\u0600", "\u0d4e", "😀", "👩‍👩‍👧", "™", "©", "🇩🇪", "\ufe0f", "привет", "Straße",
	"<s>", "</s>", "<mask>", "<unk>", "<pad>", "[MASK]", "[SEP]", "[mask]", "<|endoftext|>", "<|im_end|>", "<|eot_id|>",
	"<bos>", "<end_of_turn>", "<think>", "<left>", "<right>", "<both>", "solo", "Flowword", "flow word", "FLOW", "naïve", "数据",
}

// blocks are ranges of characters, so that neighbours often belong together.
var blocks = [][2]rune{
	{0x20, 0x7e}, {'a', 'z'}, {'a', 'z'}, {0, 0xff}, {0x100, 0x24f}, {0x300, 0x36f}, {0x370, 0x52f}, {0x590, 0x8ff},
	{0x900, 0xdff}, {0xe00, 0x109f}, {0x1100, 0x11ff}, {0x1ab0, 0x1fff}, {0x2000, 0x2bff}, {0x3000, 0x33ff},
	{0x4e00, 0x9fff}, {0xac00, 0xd7ff}, {0xf900, 0xffff}, {0x1d400, 0x1d7ff}, {0x1f100, 0x1faff},
	{0, 0xffff}, {0x10000, 0x1ffff}, {0x20000, 0x335ff}, {0xe0000, 0xe01ff}, {0, unicode.MaxRune},
}

// randomTexts returns n strings that depend only on the seed.
func randomTexts(seed uint64, n int) []string {
	source := rand.NewPCG(seed, 0)
	pick := func(n int) int { return int(source.Uint64() % uint64(n)) }
	texts := make([]string, n)
	for i := range texts {
		var b strings.Builder
		for range 1 + pick([]int{4, 12, 12, 50}[pick(4)]) {
			if pick(5) < 3 {
				b.WriteString(strings.Repeat(fragments[pick(len(fragments))], 1+pick(12)/11*pick(20)))
				continue
			}
			block := blocks[pick(len(blocks))]
			for range 1 + pick(5) {
				b.WriteRune(block[0] + rune(pick(int(block[1]-block[0])+1)))
			}
		}
		texts[i] = b.String()
	}
	return texts
}

// everyCharacter sets each character of the planes in use among letters, digits, marks and spaces.
func everyCharacter() (texts []string) {
	var b strings.Builder
	for r := rune(0); r < 0xe0200; r++ {
		if r == 0x33600 {
			r = 0xe0000
		}
		if utf8.ValidRune(r) {
			fmt.Fprintf(&b, "a%[1]c1%[1]c\u0301 ", r)
		}
		if r%64 == 63 {
			texts = append(texts, b.String())
			b.Reset()
		}
	}
	return texts
}

// These three mirror testdata/reference.py.

func digest(data []byte) string { return fmt.Sprintf("%.6x", sha256.Sum256(data)) }

func digestIDs(ids []int32) string {
	data, _ := binary.Append(nil, binary.LittleEndian, ids)
	return digest(data)
}

func decoded(t *Tokenizer, ids []int32) string {
	backwards := make([]int32, len(ids))
	for i, id := range ids {
		backwards[len(ids)-1-i] = id
	}
	return t.Decode(ids, false) + "|" + t.Decode(ids, true) + "|" + t.Decode(backwards, false)
}

func spell(ids []int32) string { return strings.Trim(fmt.Sprint(ids), "[]") }
