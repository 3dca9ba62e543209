package stages

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/flow/flow/internal/fixture"
	"github.com/flow/flow/pipeline"
)

// reader is a stage that keeps the batches from..to-1.
type reader struct {
	In   pipeline.In[Batches]
	From int `yaml:"from"`
	To   int `yaml:"to"`
	got  *[][]Row
}

func (r *reader) Run(ctx context.Context, _ *pipeline.Env) error {
	b, err := r.In.Recv(ctx)
	if err != nil {
		return err
	}
	for rows, err := range b.Read(ctx, r.From, r.To) {
		if err != nil {
			return err
		}
		*r.got = append(*r.got, rows)
	}
	return nil
}

// newReadingSandbox has the kind "read", and returns a function that runs a graph with one.
func newReadingSandbox(t *testing.T) (*sandbox, func(graph string, sets ...string) [][]Row) {
	var got [][]Row
	s := newSandbox(t, pipeline.Define("read", reader{got: &got}))
	return s, func(graph string, sets ...string) [][]Row {
		s.Helper()
		got = nil
		s.run(graph, sets...)
		return got
	}
}

// writeRows writes n documents of the given length, each of which starts with its own number.
func (s *sandbox) writeRows(name string, first, n, length int) {
	var docs [][]int32
	for i := range n {
		docs = append(docs, slices.Repeat([]int32{int32(first + i)}, length))
	}
	s.writeIDs(name, docs...)
}

func firstIDs(batches ...[]Row) (ids []int32) {
	for _, r := range slices.Concat(batches...) {
		ids = append(ids, r.IDs[0])
	}
	return ids
}

func sorted(ids []int32) []int32 { return slices.Sorted(slices.Values(ids)) }

func TestBatchOrder(t *testing.T) {
	s, read := newReadingSandbox(t)
	// Rows this long span several blocks, and so several windows.
	old := windowBlocks
	windowBlocks = 2
	t.Cleanup(func() { windowBlocks = old })
	s.writeRows("a.jsonl", 100, 60, 8000)
	s.writeRows("b.jsonl", 160, 43, 8000)
	graph := `fetch: {paths: "*.jsonl"}
		parse: {in: fetch, ids: ids, tokenizer: ` + fixture.Tokenizer("chatml") + `}
		pack: {in: parse, length: 8001, mode: single}
		cache: {in: pack}
		batch: {in: cache, size: 10}
		read: {in: batch, to: 22}`
	inOrder := firstIDs(read(graph, "batch.shuffle=false")[:11]...)
	if len(inOrder) != 103 || !slices.IsSorted(inOrder) {
		t.Fatalf("unshuffled: %v", inOrder)
	}
	all := read(graph)
	first, second := firstIDs(all[:11]...), firstIDs(all[11:]...)
	if !slices.Equal(sorted(first), inOrder) || !slices.Equal(sorted(second), inOrder) {
		t.Errorf("an epoch lost or repeated rows: %v, %v", first, second)
	}
	if slices.Equal(first, inOrder) || slices.Equal(first, second) || slices.Equal(first, firstIDs(read(graph, "seed=1")[:11]...)) {
		t.Error("the order is the same unshuffled, in the next epoch or with another seed")
	}
	if got := firstIDs(read(graph, "read.from=14")...); !slices.Equal(got, firstIDs(all[14:]...)) {
		t.Errorf("seeking gave other batches: %v", got)
	}
	if got := firstIDs(read(graph, "batch.size=1", "read.to=103")...); !slices.Equal(got, first) {
		t.Error("the order depends on the batch size")
	}
	if got := read(graph, "batch.drop_last=true"); !slices.Equal(firstIDs(got[10]), firstIDs(all[11])) {
		t.Error("drop_last kept the short batch")
	}
	byFile := firstIDs(read(graph, "batch.by_file=true")[:11]...)
	if !slices.Equal(sorted(byFile[:60]), inOrder[:60]) || slices.IsSorted(byFile[:60]) {
		t.Errorf("by_file: %v", byFile)
	}
	if err := s.try(graph, "batch.size=200", "batch.drop_last=true").err; err == nil {
		t.Error("an epoch with no batch was accepted")
	}
}

func TestMixSharesTokens(t *testing.T) {
	s, read := newReadingSandbox(t)
	s.writeRows("short.jsonl", 100, 20, 4)
	s.writeRows("long.jsonl", 200, 90, 9)
	graph := ""
	for _, name := range []string{"short", "long"} {
		graph += name + "_fetch: {use: fetch, paths: " + name + ".jsonl}\n" +
			name + "_parse: {use: parse, in: " + name + "_fetch, ids: ids, tokenizer: " + fixture.Tokenizer("chatml") + "}\n" +
			name + "_pack: {use: pack, in: " + name + "_parse, length: 10, mode: single}\n" +
			name + ": {use: cache, in: " + name + "_pack}\n"
	}
	// 1,000 tokens in all: 300 from 60 rows of 5, and 700 from 70 rows of 10.
	graph += `mix: {in: [short, long], shares: [3, 7]}
		batch: {in: mix, size: 13}
		read: {in: batch, to: 10}`
	batches := read(graph)
	seen := map[int32]int{}
	for _, b := range batches {
		short := 0
		for _, id := range firstIDs(b) {
			if seen[id]++; id < 200 {
				short++
			}
		}
		if math.Abs(float64(short)-6) > 1 {
			t.Errorf("a batch of 13 has %d short rows", short)
		}
	}
	for id, n := range seen {
		if id < 200 && n != 3 || id >= 200 && n != 1 || len(seen) != 90 {
			t.Fatalf("row %d came %d times, of %d different rows", id, n, len(seen))
		}
	}
	if got := firstIDs(read(graph, "read.from=7")...); !slices.Equal(got, firstIDs(batches[7:]...)) {
		t.Error("seeking gave other batches")
	}
	if got := s.run(graph).fact("mix", "repeats").(map[string]float64); got["short"] != 3 || got["long"] != 0.778 {
		t.Errorf("repeats: %v", got)
	}
	if err := s.try(graph, "long_parse.tokenizer="+fixture.Tokenizer("opt")).err; err == nil {
		t.Error("rows of two tokenizers were mixed")
	}
}
