package stages

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/flow/flow/internal/keyed"
	"github.com/flow/flow/pipeline"
)

var mixKind = pipeline.Define("mix", mix{}).WithRevision(1).Serial().
	WithHelp("Interleaves caches of rows so that each gives its share of the tokens. Nothing is tokenized or copied.")

type mix struct {
	In     []pipeline.In[Dataset]
	Out    pipeline.Out[Dataset]
	Shares []float64 `yaml:"shares" min:"1e-9" help:"Each input's share of the tokens, in the order of in; only the ratios matter. By default each is read once an epoch."`
	Tokens int64     `yaml:"tokens" min:"1" help:"Tokens in one epoch of the mix. By default those of all inputs together."`

	info Info
}

func (s *mix) Check(c *pipeline.Check) {
	if s.Shares != nil && len(s.Shares) != len(s.In) {
		c.Errorf("shares", "has %d values for %d inputs", len(s.Shares), len(s.In))
	}
}

func (s *mix) Plan(_ context.Context, p *pipeline.Plan) error {
	var out Info
	var sizes []Dataset
	for i, in := range s.In {
		info, err := rowsInfo(p, in)
		if err != nil {
			return err
		}
		if i == 0 {
			out = info
		} else if !sameTokenizer(info, out) {
			return p.Errorf("in", "%s and %s were made by different tokenizers; tokenize both with one", s.In[0].From(), in.From())
		}
		if info.Paired != out.Paired || info.Labelled != out.Labelled {
			return p.Errorf("in", "of %s and %s only one holds pairs or masked tokens; mix rows of one kind", s.In[0].From(), in.From())
		}
		if !slices.Equal(info.Columns, out.Columns) {
			out.Columns = nil
		}
		out.RowLength, out.Masked = max(out.RowLength, info.RowLength), out.Masked || info.Masked
		sizes = append(sizes, Dataset{rows: info.rows, tokens: info.tokens})
	}
	out.mixed, out.rows, out.tokens = true, 0, 0
	if slices.ContainsFunc(sizes, func(d Dataset) bool { return d.rows == 0 }) {
		p.Report("repeats", "known once its caches are built (flow run --until cache)")
	} else {
		mixed, err := s.join(&p.Env, sizes, out)
		if err != nil {
			return err
		}
		out.rows, out.tokens = mixed.rows, mixed.tokens
	}
	s.Out.SetInfo(out)
	s.info = out
	return nil
}

func sameTokenizer(a, b Info) bool { return a.Tokenizer.Fingerprint() == b.Tokenizer.Fingerprint() }

func (s *mix) Run(ctx context.Context, env *pipeline.Env) error {
	inputs := make([]Dataset, len(s.In))
	for i, in := range s.In {
		var err error
		if inputs[i], err = in.Recv(ctx); err != nil {
			return err
		}
	}
	mixed, err := s.join(env, inputs, s.info)
	if err != nil {
		return err
	}
	return s.Out.Send(ctx, mixed)
}

func (s *mix) join(env *pipeline.Env, inputs []Dataset, info Info) (mixed Dataset, err error) {
	var all, shareSum float64
	shares := slices.Clone(s.Shares)
	for i, d := range inputs {
		if s.Shares == nil {
			shares = append(shares, float64(d.tokens))
		}
		all, shareSum = all+float64(d.tokens), shareSum+shares[i]
	}
	if s.Tokens > 0 {
		all = float64(s.Tokens)
	}
	quotas := make([]int, len(inputs))
	repeats := map[string]float64{}
	for i, d := range inputs {
		times := all * shares[i] / shareSum / float64(d.tokens)
		if quotas[i] = int(math.Round(times * float64(d.rows))); quotas[i] == 0 {
			return mixed, fmt.Errorf("the share of %s comes to less than one row an epoch; raise it, or raise tokens", s.In[i].From())
		}
		repeats[s.In[i].From()] += math.Round(1000*times) / 1000
		mixed.rows += quotas[i]
		mixed.tokens += int64(times * float64(d.tokens))
	}
	env.Report("rows", mixed.rows)
	env.Report("repeats", repeats)

	total := mixed.rows
	mixed.open = func(o ordering) cursor {
		cursors := make([]cursor, len(inputs))
		for i, d := range inputs {
			cursors[i] = d.open(ordering{seed: keyed.Hash(o.seed, uint64(i)), shuffle: o.shuffle})
		}
		return func(epoch, index int) (Row, error) {
			// An input goes on where the last epoch left it, so none of its rows repeats before all have come.
			i, nth := interleave(quotas, total, index)
			nth += epoch * quotas[i]
			row, err := cursors[i](nth/inputs[i].rows, nth%inputs[i].rows)
			if info.Masked && row.Mask == nil {
				row.Mask = slices.Repeat([]bool{true}, len(row.IDs))
			}
			if info.Columns == nil {
				row.Columns = nil
			}
			return row, err
		}
	}
	return mixed, nil
}

// interleave says which input gives the row at index, and which of its rows that is. The first
// input is spread evenly over all places, the second over those left, and so on.
func interleave(quotas []int, total, index int) (input, nth int) {
	for ; ; input++ {
		taken := func(places int) int {
			hi, lo := bits.Mul64(uint64(places), uint64(quotas[input]))
			n, _ := bits.Div64(hi, lo, uint64(total))
			return int(n)
		}
		before := taken(index)
		if taken(index+1) > before {
			return input, before
		}
		index, total = index-before, total-quotas[input]
	}
}
