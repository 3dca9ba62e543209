package stages

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/flow/flow/internal/fixture"
)

// writeIDs writes documents that are token ids already.
func (s *sandbox) writeIDs(name string, docs ...[]int32) {
	var lines strings.Builder
	for _, ids := range docs {
		line, _ := json.Marshal(map[string]any{"ids": append([]int32{}, ids...)})
		lines.Write(append(line, '\n'))
	}
	s.write(name, lines.String())
}

func packing(tokenizer, keys string) string {
	return fmt.Sprintf(`fetch: {paths: d.jsonl}
		parse: {in: fetch, ids: ids, tokenizer: %s}
		pack: {in: parse, %s}
		sink: {in: pack}`, fixture.Tokenizer(tokenizer), keys)
}

// pieces writes each row as its pieces, for comparing.
func pieces(rows []Row) (out []string) {
	for _, r := range rows {
		text, ids := "", r.IDs
		for _, n := range r.Lengths {
			text, ids = text+fmt.Sprint(ids[:n]), ids[n:]
		}
		out = append(out, text)
	}
	return out
}

func TestPackLayouts(t *testing.T) {
	// chatml ends a text with 0. OPT both starts and ends one with 2. RoBERTa wraps one in 0 and 2.
	plain := [][]int32{{11, 12}, {21, 22, 23, 24, 25, 26}, {}, {31, 0}}
	for _, c := range []struct {
		tokenizer, keys string
		docs            [][]int32
		want            []string
		counts          map[string]int64
	}{
		{"chatml", "length: 5", plain, []string{"[11 12 0][21 22]", "[23 24 25 26 0]", "[0][31 0]"}, map[string]int64{"continued_pieces": 1}},
		{"chatml", "length: 5, eos: false", plain, []string{"[11 12][21 22 23]", "[24 25 26][31 0]"}, map[string]int64{"dropped_empty": 1}},
		{"chatml", "length: 5, eos: <|im_end|>", plain[:1], []string{"[11 12 2]"}, nil},
		{"chatml", "length: 5, mode: single", plain, []string{"[11 12 0]", "[21 22 23 24 25]", "[0]", "[31 0]"}, map[string]int64{"truncated": 1, "tokens_lost": 2}},
		{"chatml", "length: 5, mode: fit, overflow: drop", plain, []string{"[0]", "[11 12 0][31 0]"}, map[string]int64{"dropped_too_long": 1, "tokens_lost": 7}},
		{"opt", "length: 4", [][]int32{{2, 11, 12, 13, 14}, {2}}, []string{"[2 11 12 13]", "[2 14 2][2]", "[2 2]"}, nil},
		{"roberta", "length: 4, mode: single", [][]int32{{0, 11, 12, 13, 2}, {0, 21, 2}}, []string{"[0 11 12 2]", "[0 21 2]"}, map[string]int64{"tokens_lost": 1}},
	} {
		t.Run(c.tokenizer+" "+c.keys, func(t *testing.T) {
			s := newSandbox(t)
			s.writeIDs("d.jsonl", c.docs...)
			o := s.run(packing(c.tokenizer, c.keys))
			if diff := cmp.Diff(c.want, pieces(o.rows("sink"))); diff != "" {
				t.Error(diff)
			}
			for name, want := range c.counts {
				if got := o.fact("pack", name); got != want {
					t.Errorf("%s is %v, want %d", name, got, want)
				}
			}
		})
	}
}

func TestPackLosesNoTokenAtAnyChunkSize(t *testing.T) {
	s := newSandbox(t)
	withChunkBytes(t, chunkBytes)
	rapid.Check(t, func(t *rapid.T) {
		docs := rapid.SliceOfN(rapid.SliceOfN(rapid.Int32Range(3, 500), 0, 30), 1, 40).Draw(t, "docs")
		length, mode := rapid.IntRange(2, 20).Draw(t, "length"), rapid.SampledFrom([]string{"concat", "fit", "single"}).Draw(t, "mode")
		s.writeIDs("d.jsonl", docs...)
		graph := packing("chatml", fmt.Sprintf("length: %d, mode: %s, overflow: split", length, mode))
		chunkBytes = 1 << 20
		rows := s.run(graph).rows("sink")
		chunkBytes = rapid.IntRange(16, 200).Draw(t, "chunk")
		if diff := cmp.Diff(pieces(rows), pieces(s.run(graph).rows("sink"))); diff != "" {
			t.Fatal(diff)
		}
		var want, got []int32
		for _, d := range docs {
			want = append(append(want, d...), 0)
		}
		for i, r := range rows {
			if got = append(got, r.IDs...); len(r.IDs) > length || mode == "concat" && i < len(rows)-1 && len(r.IDs) < length {
				t.Fatalf("row %d has %d tokens", i, len(r.IDs))
			}
		}
		if mode == "fit" {
			slices.Sort(want)
			slices.Sort(got)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestPackKeepsAnswersWithTheirPrompts(t *testing.T) {
	s := newSandbox(t)
	s.write("d.jsonl", `{"q": "one", "a": " two"}`+"\n"+`{"q": "`+strings.Repeat("long ", 40)+`", "a": "lost"}`+"\n"+`{"q": "three", "a": " four"}`)
	graph := `fetch: {paths: d.jsonl}
		parse: {in: fetch, prompt: q, completion: a}
		tokenize: {in: parse, tokenizer: ` + fixture.Tokenizer("chatml") + `}
		pack: {in: tokenize, length: 32%s}
		sink: {in: pack}`
	o := s.run(fmt.Sprintf(graph, ""))
	rows := o.rows("sink")
	if len(rows) != 1 || o.fact("pack", "dropped_without_answer") != int64(1) {
		t.Fatalf("got rows %v and facts %v", pieces(rows), o.stats["pack"].Facts)
	}
	var targets []int32
	for i, target := range rows[0].Mask {
		if target {
			targets = append(targets, rows[0].IDs[i])
		}
	}
	if got := o.infos["sink"].Tokenizer.Decode(targets, false); got != " two<|endoftext|> four<|endoftext|>" {
		t.Errorf("the targets are %q", got)
	}
	s.refuses(fmt.Sprintf(graph, ", mode: concat"), "pack.mode", "would part answers")
	s.refuses(fmt.Sprintf(graph, ", overflow: split"), "pack.overflow", "would part answers")
	s.refuses(fmt.Sprintf(graph, ", overflow: fail"), "d.jsonl line 2", "raise pack.length")
}
