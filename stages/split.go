package stages

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/flow/flow/internal/keyed"
	"github.com/flow/flow/pipeline"
)

var splitKind = pipeline.Define("split", split{}).WithRevision(1).
	WithHelp("Sends each document to one part by a hash of its text, so duplicates stay together and more data moves nothing.")

type split struct {
	In    pipeline.In[Docs]
	Out   pipeline.Outs[Docs]
	Parts map[string]float64 `yaml:"parts" flow:"required" min:"0" max:"1" help:"Each output's name and share, such as {train: 0.9, valid: 0.1}."`
	By    string             `yaml:"by" help:"A carried column to hash instead of the text."`
	Seed  int64              `yaml:"seed" help:"Chooses the split. The graph's seed does not."`

	names []string
	hash  func(*Doc) uint64
}

func (s *split) Check(c *pipeline.Check) {
	s.names = slices.Sorted(maps.Keys(s.Parts))
	s.Out = pipeline.Outs[Docs]{}
	sum := 0.0
	for _, name := range s.names {
		s.Out[name] = pipeline.Out[Docs]{}
		sum += s.Parts[name]
	}
	if math.Abs(sum-1) > 1e-6 {
		c.Errorf("parts", "the shares add up to %.6g; make that 1", sum)
	}
}

func (s *split) Plan(_ context.Context, p *pipeline.Plan) error {
	p.PerItem()
	info := InfoOf(s.In)
	s.hash = info.identity
	if s.By == "" {
		return nil
	}
	column, err := info.column(p, "by", s.By)
	s.hash = func(d *Doc) uint64 { return textHash(columnText(d.Columns[column])) }
	return err
}

func (s *split) Run(ctx context.Context, env *pipeline.Env) error {
	return pipeline.Ordered(ctx, env, s.In.Each, func() func(Docs) ([]Docs, error) { return s.divide },
		func(ctx context.Context, parts []Docs) error {
			for i, docs := range parts {
				env.Count(s.names[i], len(docs.Items))
				if err := s.Out[s.names[i]].Send(ctx, docs); err != nil {
					return err
				}
			}
			return nil
		})
}

func (s *split) divide(docs Docs) ([]Docs, error) {
	parts := slices.Repeat([]Docs{{Part: docs.Part}}, len(s.names))
	for i := range docs.Items {
		x, side := keyed.Unit(keyed.Hash(uint64(s.Seed), s.hash(&docs.Items[i]))), 0
		for ; side < len(s.names)-1 && x >= s.Parts[s.names[side]]; side++ {
			x -= s.Parts[s.names[side]]
		}
		parts[side].Items = append(parts[side].Items, docs.Items[i])
	}
	return parts, nil
}
