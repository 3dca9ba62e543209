package stages

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/fixture"
)

func masking(name string) string {
	return `fetch: {paths: d.jsonl}
		parse: {in: fetch}
		tokenize: {in: parse, tokenizer: ` + fixture.Tokenizer(name) + `}
		pack: {in: tokenize, length: 500}
		cache: {in: pack}
		batch: {in: cache, size: 100, shuffle: false}
		mask: {in: batch}
		read: {in: mask, to: 25}`
}

func TestMaskRatesOverAMillionTokens(t *testing.T) {
	for _, c := range []struct{ name, wholeWord string }{{"bert", "false"}, {"bert", "true"}, {"roberta", "true"}} {
		t.Run(c.name+" "+c.wholeWord, func(t *testing.T) {
			s, read := newReadingSandbox(t)
			s.write("d.jsonl", fixture.JSONL(fixture.Texts(20000, 1)...))
			tok, err := tokenizer.Load(fixture.Tokenizer(c.name))
			if err != nil {
				t.Fatal(err)
			}
			hiddenID := tok.Special().MASK
			plain := slices.Concat(read(masking(c.name), "read.in=batch", "mask=null")...)
			var tokens, chosen, hidden, kept, parted float64
			for r, row := range slices.Concat(read(masking(c.name), "mask.whole_word="+c.wholeWord)...) {
				for i, label := range row.Labels {
					was, now := plain[r].IDs[i], row.IDs[i]
					if label == NoLabel && now != was || label != NoLabel && (label != was || tok.IsSpecial(was) || now != hiddenID && tok.IsSpecial(now)) {
						t.Fatalf("row %d: %d became %d with the label %d", r, was, now, label)
					}
					text := tok.Token(was)
					inside := strings.HasPrefix(text, "##") || c.name == "roberta" && !strings.HasPrefix(text, "Ġ") && text != "."
					tokens, chosen = tokens+count(!tok.IsSpecial(was)), chosen+count(label != NoLabel)
					hidden, kept = hidden+count(now == hiddenID), kept+count(label == now)
					parted += count(i > 0 && inside && !tok.IsSpecial(was) && !tok.IsSpecial(plain[r].IDs[i-1]) && (label == NoLabel) != (row.Labels[i-1] == NoLabel))
				}
			}
			if tokens < 1e6 || math.Abs(chosen/tokens-0.15) > 0.003 || math.Abs(hidden/chosen-0.8) > 0.004 || math.Abs(kept/chosen-0.1) > 0.004 {
				t.Errorf("of %v tokens %v were chosen, %v hidden and %v kept", tokens, chosen, hidden, kept)
			}
			if (parted == 0) != (c.wholeWord == "true") {
				t.Errorf("%v words were masked in part", parted)
			}
		})
	}
}

func count(is bool) float64 {
	if is {
		return 1
	}
	return 0
}

func TestMasksAreFreshEachEpochAndKeyedByRow(t *testing.T) {
	s, read := newReadingSandbox(t)
	s.write("d.jsonl", fixture.JSONL(fixture.Texts(40, 1)...))
	epochs := read(masking("bert"), "read.to=2")
	if !cmp.Equal(epochs[0], read(masking("bert"), "read.to=1")[0]) || !cmp.Equal(epochs[0][1], read(masking("bert"), "read.from=1", "read.to=2", "batch.size=1")[0][0]) {
		t.Error("a row's mask depends on more than the seed and its place")
	}
	if cmp.Equal(epochs[0], epochs[1]) || cmp.Equal(epochs[0], read(masking("bert"), "read.to=1", "seed=1")[0]) {
		t.Error("another epoch or seed gave the same masks")
	}
	s.refuses(masking("chatml"), "no mask token")
}
