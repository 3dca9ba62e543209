package stages

import (
	"context"

	"github.com/zeebo/xxh3"

	"github.com/flow/flow/pipeline"
)

var dedupKind = pipeline.Define("dedup", dedup{}).WithRevision(1).
	WithHelp("Keeps the first of each set of identical documents. It holds at most 50 bytes of memory for each one kept.")

type dedup struct {
	In  pipeline.In[Docs]
	Out pipeline.Out[Docs]
	By  string `yaml:"by" help:"A carried column to compare instead of the text. Documents without a value are all kept."`

	column int
}

func (s *dedup) Plan(_ context.Context, p *pipeline.Plan) (err error) {
	if s.By != "" {
		s.column, err = InfoOf(s.In).column(p, "by", s.By)
	}
	return err
}

func (s *dedup) Run(ctx context.Context, env *pipeline.Env) error {
	type hashed struct {
		docs   Docs
		hashes []xxh3.Uint128
	}
	hashAll := func(docs Docs) (hashed, error) {
		h := hashed{docs, make([]xxh3.Uint128, len(docs.Items))}
		for i := range docs.Items {
			h.hashes[i] = s.hash(&docs.Items[i])
		}
		return h, nil
	}
	seen := map[xxh3.Uint128]struct{}{}
	return pipeline.Ordered(ctx, env, s.In.Each, func() func(Docs) (hashed, error) { return hashAll },
		func(ctx context.Context, h hashed) error {
			return s.Out.Send(ctx, kept(env, h.docs, func(i int) bool {
				if s.By != "" && h.docs.Items[i].Columns[s.column] == nil {
					return true
				}
				before := len(seen)
				seen[h.hashes[i]] = struct{}{}
				return len(seen) > before
			}))
		})
}

// hash has 128 bits, so that two different documents never collide in practice. After tokenize it
// covers the text's hash too: texts that differ only in what a tokenizer discards are not duplicates.
func (s *dedup) hash(d *Doc) xxh3.Uint128 {
	if s.By != "" {
		return xxh3.HashString128(columnText(d.Columns[s.column]))
	}
	if d.IDs == nil {
		return xxh3.HashString128Seed(d.Text, uint64(d.Prompt))
	}
	return xxh3.Hash128Seed(idBytes(d.IDs), d.TextHash)
}
