package stages

import (
	"context"
	"slices"

	"github.com/flow/flow/internal/suggest"
	"github.com/flow/flow/pipeline"
)

// KeepDocs passes on the documents for which keep returns true, in order, and counts the others.
// keep is called from the stage's workers at once.
func KeepDocs(ctx context.Context, env *pipeline.Env, in pipeline.In[Docs], out pipeline.Out[Docs], keep func(Doc) bool) error {
	return pipeline.Map(ctx, env, in, out, func(docs Docs) (Docs, error) {
		return kept(env, docs, func(i int) bool { return keep(docs.Items[i]) }), nil
	})
}

func kept(env *pipeline.Env, docs Docs, keep func(i int) bool) Docs {
	out := Docs{Part: docs.Part, Items: make([]Doc, 0, len(docs.Items))}
	for i := range docs.Items {
		if keep(i) {
			out.Items = append(out.Items, docs.Items[i])
		}
	}
	env.Count("dropped", len(docs.Items)-len(out.Items))
	return out
}

// column finds the carried column that a key names.
func (info Info) column(p *pipeline.Plan, key, name string) (int, error) {
	var names []string
	for _, c := range info.Columns {
		names = append(names, c.Name)
	}
	if i := slices.Index(names, name); i >= 0 {
		return i, nil
	}
	return 0, p.Errorf(key, "the documents carry no column %q (%s); list it in parse.columns", name, suggest.Fix(name, names))
}
