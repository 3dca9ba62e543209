package stages

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/flow/flow/internal/keyed"
	"github.com/flow/flow/internal/sentence"
	"github.com/flow/flow/pipeline"
)

var pairKind = pipeline.Define("pair", pair{Sentences: "auto", Follows: "0"}).WithRevision(1).Serial().
	WithHelp("Makes sentence pairs for next-sentence prediction, half of them with a random second part, or takes those that the data holds.")

type pair struct {
	In        pipeline.In[Docs]
	Out       pipeline.Out[Docs]
	Length    int    `yaml:"length" flow:"required" min:"5" help:"Most tokens in a pair. tokenize shortens the longer part first, as transformers does."`
	Sentences string `yaml:"sentences" enum:"auto,lines" help:"Where sentences end: auto by Unicode's rules and at blank lines, or at every line break."`
	MinChars  int    `yaml:"min_chars" min:"1" help:"Joins sentences until each part has this many characters, for longer pairs."`
	Second    string `yaml:"second" help:"A carried column with the second part, for data that holds pairs. The text is the first part."`
	Label     string `yaml:"label" help:"A carried column that says whether the second part follows the first: 0, 1, true or false."`
	Follows   string `yaml:"follows" enum:"0,1,true,false" help:"The label of a second part that does follow. 0 is transformers' convention."`
	Seed      int64  `yaml:"seed" help:"Chooses the random parts. The graph's seed does not."`

	second, label int
	// carried are the columns that go on with the pairs.
	carried []int
}

func (s *pair) Check(c *pipeline.Check) {
	for _, key := range []string{"sentences", "min_chars"} {
		if s.Second != "" && c.Given(key) {
			c.Errorf(key, "has no effect with second, which gives whole pairs; remove one")
		}
	}
	switch {
	case s.Label != "" && s.Second == "":
		c.Errorf("label", "needs second, the column with each pair's second part")
	case s.Label != "" && c.Given("seed"):
		c.Errorf("seed", "has no effect with label, because no part is drawn at random; remove one")
	case s.Label == "" && c.Given("follows"):
		c.Errorf("follows", "has no effect without label")
	}
}

func (s *pair) Plan(_ context.Context, p *pipeline.Plan) (err error) {
	info := InfoOf(s.In)
	if info.Content != Text {
		return p.Errorf("in", "pair takes text, but %s gives %s; put it between parse and tokenize", s.In.From(), info.Content)
	}
	s.second, s.label = -1, -1
	if s.Second != "" {
		if s.second, err = info.column(p, "second", s.Second); err != nil {
			return err
		}
	}
	if s.Label != "" {
		p.PerItem()
		if s.label, err = info.column(p, "label", s.Label); err != nil {
			return err
		}
	}
	out := Info{Content: Pairs, Paired: true, PairLength: s.Length}
	for i, c := range info.Columns {
		if i != s.second && i != s.label {
			s.carried, out.Columns = append(s.carried, i), append(out.Columns, c)
		}
	}
	s.Out.SetInfo(out)
	return nil
}

func (s *pair) Run(ctx context.Context, env *pipeline.Env) error {
	if s.label >= 0 {
		return pipeline.Map(ctx, env, s.In, s.Out, s.labelled)
	}
	w := &pairWindow{stage: s, env: env, send: func(docs Docs) error { return s.Out.Send(ctx, docs) }}
	err := s.In.Each(ctx, func(docs Docs) error {
		for i := range docs.Items {
			if err := w.add(docs.Items[i], docs.Part); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return w.flush()
}

func (s *pair) labelled(in Docs) (Docs, error) {
	out := Docs{Part: in.Part, Items: make([]Doc, len(in.Items))}
	for i := range in.Items {
		d := &in.Items[i]
		label := strings.ToLower(columnText(d.Columns[s.label]))
		// A true that meant "random" would surprise anyone, so true and false need follows to be of their kind.
		choices := map[bool][]string{true: {"0", "1"}, false: {"true", "false"}}[len(s.Follows) == 1]
		if !slices.Contains(choices, label) {
			return out, fmt.Errorf("%shas the label %q, not %s or %s; fix it, or set pair.follows to the label of a part that follows",
				d.place(), label, choices[0], choices[1])
		}
		out.Items[i] = s.join(d, d.Text, columnText(d.Columns[s.second]), label != s.Follows)
	}
	return out, nil
}

func (s *pair) join(from *Doc, first, second string, random bool) Doc {
	d := Doc{Text: first + second, Prompt: len(first), File: from.File, Line: from.Line}
	if random {
		d.Next = 1
	}
	for _, i := range s.carried {
		d.Columns = append(d.Columns, from.Columns[i])
	}
	return d
}

func (s *pair) parts(d *Doc) []string {
	switch {
	case s.second >= 0:
		return []string{d.Text, columnText(d.Columns[s.second])}
	case s.Sentences == "lines":
		return sentence.Join(sentence.Lines(d.Text), s.MinChars)
	}
	return sentence.Join(sentence.Split(d.Text), s.MinChars)
}

// Random parts come from a window of this many documents or bytes, and the window before it.
const (
	pairWindowDocs  = 4096
	pairWindowBytes = 16 << 20
)

type pairWindow struct {
	stage *pair
	env   *pipeline.Env
	send  func(Docs) error

	docs  []pairSource
	bytes int
	// pool has the parts that can be drawn. Those from fresh on belong to this window.
	pool  []string
	fresh int
	draws uint64
}

type pairSource struct {
	doc   Doc
	part  int
	parts []string
	// from and to are the document's own places in the pool.
	from, to int
}

func (w *pairWindow) add(d Doc, part int) error {
	source := pairSource{doc: d, part: part, parts: w.stage.parts(&d), from: len(w.pool)}
	if w.stage.second >= 0 {
		w.pool = append(w.pool, source.parts[1])
	} else {
		w.pool = append(w.pool, source.parts...)
	}
	source.to = len(w.pool)
	w.docs, w.bytes = append(w.docs, source), w.bytes+d.size()
	if len(w.docs) < pairWindowDocs && w.bytes < pairWindowBytes {
		return nil
	}
	return w.flush()
}

func (w *pairWindow) flush() error {
	var chunk Docs
	bytes := 0
	for i := range w.docs {
		source := &w.docs[i]
		if len(chunk.Items) > 0 && (source.part != chunk.Part || bytes >= chunkBytes) {
			if err := w.send(chunk); err != nil {
				return err
			}
			chunk, bytes = Docs{}, 0
		}
		chunk.Part, chunk.Items, bytes = source.part, w.pairs(chunk.Items, source), bytes+source.doc.size()
	}
	w.pool = slices.Clone(w.pool[w.fresh:])
	w.docs, w.bytes, w.fresh = nil, 0, len(w.pool)
	if len(chunk.Items) == 0 {
		return nil
	}
	return w.send(chunk)
}

// pairs goes through a document. As in BERT, a sentence that gave way to a random one starts the next pair.
func (w *pairWindow) pairs(out []Doc, source *pairSource) []Doc {
	at := 0
	for ; at+1 < len(source.parts); at++ {
		first := source.parts[at]
		w.draws++
		draw := keyed.Hash(uint64(w.stage.Seed), w.draws)
		second, random := "", draw&1 == 1
		if random {
			second, random = w.other(source, at, draw>>1)
		}
		if random {
			w.env.Count("random", 1)
		} else {
			at++
			second = source.parts[at]
		}
		out = append(out, w.stage.join(&source.doc, first, second, random))
		w.env.Count("pairs", 1)
	}
	if w.stage.second < 0 {
		w.env.Count("sentences_left_over", len(source.parts)-at)
	}
	return out
}

// other draws a part of another document or, where the text is all one document, a distant part of it.
func (w *pairWindow) other(source *pairSource, at int, draw uint64) (string, bool) {
	from, to := source.from, source.to
	if to-from == len(w.pool) {
		from, to = at, min(at+2, to)
	}
	choices := len(w.pool) - (to - from)
	if choices == 0 {
		return "", false
	}
	i := int(draw % uint64(choices))
	if i >= from {
		i += to - from
	}
	return w.pool[i], true
}
