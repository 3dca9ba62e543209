package pipeline_test

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/flow/flow/pipeline"
)

// A key means the same whether the file, a var, a graph that extends it or a flag gives it, and
// wherever its stage stands in the file.
func TestEveryWayToGiveAKeyAgrees(t *testing.T) {
	files(t)
	r := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "null", "~", "1", "true", " ", ": ", "#", "$", "{", "}", "[", "*", "'", `"`, "\n", "\\", "é", "<<", ",", "-"}
	text := func() (s string) {
		for range 1 + r.IntN(4) {
			s += pieces[r.IntN(len(pieces))]
		}
		return s
	}
	for range 300 {
		keys := []string{"model", "paths", "steps", "optimizer", "columns", "config"}
		i := r.IntN(len(keys))
		value := []any{text(), []string{text(), text()}, 1 + r.IntN(1e6), map[string]float64{"lr": r.NormFloat64()},
			map[string]string{text(): text()}, map[string]any{text(): []any{text(), r.IntN(9), nil}}}[i]
		var encoded strings.Builder
		enc := json.NewEncoder(&encoded)
		if enc.SetEscapeHTML(false); enc.Encode(value) != nil {
			t.Fatal(value)
		}
		plain := strings.TrimSpace(encoded.String())
		if i >= 4 && strings.Contains(plain, "${") {
			continue // Keys are not expanded, so they take no escape.
		}
		key, written := keys[i], strings.ReplaceAll(plain, "${", "$${")
		var first string
		for _, way := range []struct{ graph, set string }{
			{tuned(key + ": " + written), "seed=0"},
			{"stages:\n  tune: {" + key + ": " + written + ", in: count}\n  count: {}", "seed=0"},
			{"vars: {v: " + written + "}\n" + tuned(key+`: "${v}"`), "seed=0"},
			{"vars: {v: 0}\n" + tuned(key+`: "${v}"`), "v=" + written},
			{"extends: base.yaml\nstages: {tune: {" + key + ": " + written + "}}", "seed=0"},
			{tuned(""), "tune." + key + "=" + written},
		} {
			if err := errors.Join(os.WriteFile("g.yaml", []byte(way.graph), 0o666), os.WriteFile("base.yaml", []byte(tuned("")), 0o666)); err != nil {
				t.Fatal(err)
			}
			g, err := pipeline.Load("g.yaml", testKinds(), way.set)
			if err != nil {
				t.Fatalf("%v: %v", way, err)
			}
			got := describe(g)
			if first == "" {
				first = got
			}
			if got != first || key != "optimizer" && got != key+"="+plain {
				t.Fatalf("%v gives %s; the first way gave %s for %s", way, got, first, plain)
			}
			checkSavedGraph(t, g)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(tuned("optimizer: {type: sgd, betas: [0.9, 1]}, lora: {}, every: 3, columns: [a], config: {a: [1, ~]}"), "tune.steps=1e3")
	f.Add("extends: base.yaml\nvars: {a: &x [1], b: '${a}', c: *x}\nstages:\n  tune: {paths: '${b}', optimizer: {lr: 1}}\n", "a={b: c}")
	f.Add("name: n\nstages:\n  count:\n  fork: {<<: {in: count}, names: [a, b]}\n  t: {use: tune, in: fork.a}\n", "stages.t=null")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, graph, set string) {
		if strings.Count(graph, "extends") != strings.Count(graph, "extends: base.yaml\n") || strings.Contains(graph+set, "env:") {
			return // The input must not reach outside the test's folder.
		}
		t.Chdir(dir)
		if err := errors.Join(os.WriteFile("g.yaml", []byte(graph), 0o666), os.WriteFile("base.yaml", []byte(tuned("optimizer: sgd")), 0o666)); err != nil {
			t.Fatal(err)
		}
		g, err := pipeline.Load("g.yaml", testKinds(), strings.FieldsFunc(set, func(r rune) bool { return r == 0 })...)
		if err != nil {
			if e, ok := errors.AsType[*pipeline.GraphError](err); !ok || len(e.Problems) == 0 || strings.Contains(err.Error(), "runtime error") {
				t.Fatalf("got %#v", err)
			}
			return
		}
		if _, err := g.Plan(t.Context(), pipeline.Options{}); err != nil {
			t.Fatal(err)
		}
		// A saved graph loses its credentials, and cannot hold bytes that are no text.
		if all := graph + set; !strings.Contains(all, "://") && strings.ToValidUTF8(all, "") == all {
			checkSavedGraph(t, g)
		}
	})
}
