package stages

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/flow/flow/internal/fixture"
)

func TestPairsFromDocuments(t *testing.T) {
	graph := "fetch: {paths: d.jsonl}\nparse: {in: fetch}\npair: {in: parse, length: 64}\nsink: {in: pair}"
	for _, c := range []struct{ documents, sentences int }{{pairWindowDocs + 1, 4}, {1, 10000}} {
		s := newSandbox(t)
		var texts []string
		for d := range c.documents {
			var text strings.Builder
			for i := range c.sentences {
				fmt.Fprintf(&text, "Text %d has\nsentence %d here. ", d, i)
			}
			texts = append(texts, text.String())
		}
		s.write("d.jsonl", fixture.JSONL(texts...))
		pairs, random := s.run(graph).docs("sink"), 0.0
		for _, p := range pairs {
			var docA, atA, docB, atB int
			if _, err := fmt.Sscanf(p.Text, "Text %d has sentence %d here.Text %d has sentence %d here.", &docA, &atA, &docB, &atB); err != nil {
				t.Fatalf("%q: %v", p.Text, err)
			}
			follows := docA == docB && atB == atA+1
			if follows != (p.Next == 0) || !follows && c.documents > 1 && docA == docB || !strings.HasPrefix(p.Text[p.Prompt:], "Text") {
				t.Fatalf("%q, cut at %d, has the label %d", p.Text, p.Prompt, p.Next)
			}
			random += float64(p.Next)
		}
		if share := random / float64(len(pairs)); !(math.Abs(share-0.5) < 0.025) {
			t.Errorf("%v of %d pairs are random", share, len(pairs))
		}
		withChunkBytes(t, 300)
		if !cmp.Equal(pairs, s.run(graph).docs("sink")) {
			t.Error("the pairs depend on the chunk size")
		}
		chunkBytes = 1 << 20
	}
}

func TestHeldPairsReachTheBatches(t *testing.T) {
	s, read := newReadingSandbox(t)
	s.write("d.jsonl", `{"text": "a b", "then": "c", "next": true}`+"\n"+`{"text": "a b c d e f g h", "then": "i j", "next": false}`)
	graph := `fetch: {paths: d.jsonl}
		parse: {in: fetch, columns: {then: string, next: bool}}
		pair: {in: parse, second: then, label: next, follows: true, length: 8}
		texts: {use: cache, in: pair}
		tokenize: {in: texts, tokenizer: ` + fixture.Tokenizer("bert") + `}
		tokens: {use: cache, in: tokenize}
		pack: {in: tokens, length: 16}
		cache: {in: pack}
		batch: {in: cache, size: 1}
		read: {in: batch, to: 1}`
	for _, sets := range [][]string{nil, {"pack.length=15"}} {
		row := read(graph, sets...)[0][0]
		if !slices.Equal(row.Lengths, []int32{6, 8}) || !slices.Equal(row.Next, []int32{0, 1}) ||
			!slices.Equal(row.Segments, []int32{0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1}) {
			t.Errorf("got %+v", row)
		}
	}
	s.refuses(strings.Replace(graph, "follows: true, ", "", 1), "d.jsonl line 1", "set pair.follows")
	s.refuses(strings.Replace(graph, "length: 16", "length: 7", 1), "less than pair.length")
	s.refuses(strings.Replace(graph, "length: 16", "length: 16, overflow: truncate", 1), "would part")
}
