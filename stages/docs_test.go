package stages

import (
	"fmt"
	"slices"
	"testing"

	"github.com/flow/flow/internal/fixture"
)

func numbered(n int) (texts []string) {
	for i := range n {
		texts = append(texts, fmt.Sprint("document ", i))
	}
	return texts
}

func TestSplitDependsOnTheTextAlone(t *testing.T) {
	s := newSandbox(t)
	graph := `fetch: {paths: "*.jsonl"}
		parse: {in: fetch, columns: {n: int}, optional: n}
		split: {in: parse, parts: {train: 0.9, valid: 0.1}}
		sink: {in: split.valid}`
	s.write("a.jsonl", fixture.JSONL(numbered(5000)...))
	valid := s.run(graph).texts("sink")
	// Four standard deviations either way.
	if len(valid) < 415 || len(valid) > 585 {
		t.Errorf("%d of 5000 documents are in a tenth", len(valid))
	}
	if got := s.run(graph, "seed=7", "split.workers=8").texts("sink"); !slices.Equal(got, valid) {
		t.Error("the run's seed or the workers moved documents")
	}
	if got := s.run(graph, "split.seed=7").texts("sink"); slices.Equal(got, valid) {
		t.Error("the split's own seed moved nothing")
	}
	for _, name := range []string{"chatml", "bert"} {
		o := s.run(graph, "stages.tokenize={in: parse, tokenizer: "+fixture.Tokenizer(name)+"}", "split.in=tokenize")
		if !slices.EqualFunc(o.docs("sink"), valid, func(d Doc, text string) bool { return d.TextHash == textHash(text) }) {
			t.Errorf("the tokenizer %s moved documents", name)
		}
	}
	s.write("b.jsonl", fixture.JSONL(numbered(6000)...))
	if got := s.run(graph).texts("sink"); !slices.Equal(got[:2*len(valid)], slices.Concat(valid, valid)) {
		t.Error("more data moved documents, or parted duplicates")
	}
	if got := len(s.run(graph, "split.by=n").docs("sink")); got != 0 && got != 11000 {
		t.Errorf("documents with one value of by were parted: %d", got)
	}
	s.refuses("fetch: {paths: a.jsonl}\nparse: {in: fetch}\nsplit: {in: parse, parts: {a: 0.5, b: 0.4}}", "add up to 0.9")
}

func TestFilterAndDedup(t *testing.T) {
	s := newSandbox(t)
	s.write("d.jsonl", `{"text": "ééé", "meta": {"lang": "fr", "score": 1}}
		{"text": "longer text", "meta": {"lang": "en", "score": 2.5}}
		{"text": "ééé", "meta": {"lang": "en"}}
		{"text": "", "meta": {"lang": "de", "score": 9}}`)
	graph := `fetch: {paths: d.jsonl}
		parse: {in: fetch, columns: {meta.lang: string, meta.score: float}, optional: meta.score}
		it: {in: parse, %s}
		sink: {in: it}`
	for keys, want := range map[string][]int{
		"use: filter, min_length: 1, max_length: 3":        {1, 3},
		"use: filter, match: 'l.*t$'":                      {2},
		"use: filter, exclude: é":                          {2, 4},
		"use: filter, field: meta.lang, equals: [fr, de]":  {1, 4},
		"use: filter, field: meta.score, equals: '1.0'":    {1},
		"use: filter, field: meta.score, min: 1.5, max: 5": {2},
		"use: dedup":                 {1, 2, 4},
		"use: dedup, by: meta.lang":  {1, 2, 4},
		"use: dedup, by: meta.score": {1, 2, 3, 4},
	} {
		o := s.run(fmt.Sprintf(graph, keys))
		var lines []int
		for _, d := range o.docs("sink") {
			lines = append(lines, d.Line)
		}
		dropped, _ := o.fact("it", "dropped").(int64)
		if !slices.Equal(lines, want) || int(dropped) != 4-len(want) {
			t.Errorf("%s kept the lines %v and counted %d dropped, want %v", keys, lines, dropped, want)
		}
	}
	for keys, want := range map[string]string{
		"use: filter":                           "has no test",
		"use: filter, match: '('":               "missing closing",
		"use: filter, min: 1":                   `name it with "field"`,
		"use: filter, field: meta.lang, min: 1": "need a number",
		"use: dedup, by: meta.lnag":             `did you mean "meta.lang"`,
	} {
		s.refuses(fmt.Sprintf(graph, keys), want)
	}
}
