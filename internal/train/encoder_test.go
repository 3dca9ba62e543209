package train

import (
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/flow/flow/internal/model/weights"
)

// tinyBERT has dropout on.
var tinyBERT = filepath.Join(fixtures, "tiny-bert")

func fill(t testing.TB, tr *Trainer, ids []int32, positions []int, k int) [][]Prediction {
	t.Helper()
	all, err := tr.Fill(ids, positions, k)
	check(t, err)
	return all
}

func matchesScores(t testing.TB, tr *Trainer, rows []Row, want Scores) {
	t.Helper()
	got, err := tr.Evaluate(rows)
	check(t, err)
	d := distance([]float64{got.Sum, got.NextSum}, []float64{want.Sum, want.NextSum})
	if got.Sum, got.NextSum = want.Sum, want.NextSum; got != want || d > 1e-5*want.Sum {
		t.Errorf("got %+v with sums off by %.3g, want %+v", got, d, want)
	}
}

func TestEncoderScores(t *testing.T) {
	each(t, encoders, func(t *testing.T, opts Options, want expected) {
		tr, rows := start(t, opts), masked(t)[0]
		matchesScores(t, tr, rows, want.Scores)

		// A small random model is hardly ever right, so every second label becomes the reference's own guess.
		vocab, right := tr.Facts().Vocab, 0
		all := readTensors(t, tr, opts.Model, "expected.safetensors")["logits"]
		for i := range rows[0].Labels {
			scores := all[i*vocab : (i+1)*vocab]
			rows[0].Labels[i] = int32((slices.Index(scores, slices.Max(scores)) + i%2) % vocab)
			right += 1 - i%2
		}
		if got, err := tr.Evaluate(rows[:1]); err != nil || got.Correct != right {
			t.Errorf("%+v, %v; want %d right", got, err, right)
		}
	})
}

func TestScoresAddUpOverChunksOfLogits(t *testing.T) {
	opts := fixture("bert-mlm")
	opts.Vocab, opts.MicroBatch = 300_000, 3
	tr, rows := start(t, opts), masked(t)[0]
	for i := range rows {
		rows[i].Labels = rows[i].IDs
	}
	got := meanLoss(t, tr, rows)
	if want := steps(t, tr, [][]Row{rows}, 1, 1)[0]; !(math.Abs(got-want) < 1e-4) {
		t.Errorf("evaluation gives %v, and a step %v", got, want)
	}
}

func TestFill(t *testing.T) {
	each(t, encoders, func(t *testing.T, opts Options, _ expected) {
		row, positions := masked(t)[0][0], []int{5, 0, 18}
		row.Segments = nil
		exact := start(t, opts)
		all, vocab := logits(t, exact, []Row{row}), exact.Facts().Vocab
		opts.Precision = "bf16" // which must not matter
		for i, got := range fill(t, start(t, opts), row.IDs, positions, 1000) {
			scores, sum := all[positions[i]*vocab:][:vocab], 0.0
			for _, v := range scores {
				sum += math.Exp(float64(v))
			}
			for rank, p := range got {
				if want := math.Exp(float64(scores[p.ID])) / sum; !(math.Abs(p.Probability-want) < 1e-6) || rank > 0 && p.Probability > got[rank-1].Probability {
					t.Errorf("position %d, rank %d: %+v, want %v", positions[i], rank, p, want)
				}
			}
			if len(got) != vocab {
				t.Errorf("%d predictions", len(got))
			}
		}
	})
}

func TestEncodersRefuseWhatDoesNotFit(t *testing.T) {
	tr, two := start(t, fixture("bert")), []int32{1, 2}
	for want, row := range map[string]Row{
		"add a mask stage":          {IDs: two},
		"but 1 labels":              {IDs: two, Labels: two[:1]},
		"but 1 segment ids":         {IDs: two, Labels: two, Segments: two[:1]},
		"add a pair stage":          {IDs: two, Labels: two},
		"2 next-sentence labels":    {IDs: two, Labels: two, Next: two},
		"label 2 is neither":        {IDs: two, Labels: two, Next: two[1:]},
		"label 64 lies outside":     {IDs: two, Labels: []int32{1, 64}, Next: two[:1]},
		"label -1 lies outside":     {IDs: two, Labels: []int32{1, -1}, Next: two[:1]},
		"segment id 2 lies outside": {IDs: two, Labels: two, Segments: two, Next: two[:1]},
	} {
		_, err := tr.Step(1, []Row{row}, 1e-3)
		wantError(t, err, want)
		_, err = tr.Evaluate([]Row{row})
		wantError(t, err, want)
	}
	for _, c := range []struct {
		ids      []int32
		at, k    int
		expected string
	}{{two, 2, 1, "position 2"}, {two, 0, 0, "1 or more"}, {[]int32{64}, 0, 1, "id 64"}, {make([]int32, 49), 0, 1, "48 positions"}} {
		_, err := tr.Fill(c.ids, []int{c.at}, c.k)
		wantError(t, err, c.expected)
	}
	wantError(t, tr.Generate(t.Context(), two, GenerateOptions{MaxTokens: 1}, nil), "is an encoder")
	_, err := start(t, fixture("gpt2")).Fill(two, []int{0}, 1)
	wantError(t, err, "is a decoder")
	for name, objective := range map[string]string{"bert": "causal", "roberta": "mlm+nsp", "opt": "mlm+nsp"} {
		_, err := Inspect(Options{Model: fixture(name).Model, Objective: objective})
		wantError(t, err, "step.objective")
	}
}

func TestRoBERTaGivesUpTwoPositions(t *testing.T) {
	opts, row := fixture("roberta"), slices.Repeat([]int32{5}, 46)
	steps(t, start(t, opts), [][]Row{{{IDs: row, Labels: row}}}, 1, 1)
	opts.RowLength = 47
	_, err := Inspect(opts)
	wantError(t, err, "longer than the model's 46 positions")
}

func TestAHeadWithNoTargetRests(t *testing.T) {
	two, none := []int32{3, 4}, []int32{NoLabel, NoLabel}
	for resting, row := range map[string]Row{
		"cls.predictions.bias":      {IDs: two, Labels: none, Next: []int32{1}},
		"cls.seq_relationship.bias": {IDs: two, Labels: two, Next: none[:1]},
	} {
		tr := start(t, fixture("bert"))
		before := trained(t, tr)
		scores, err := tr.Evaluate([]Row{row})
		check(t, err)
		want := (scores.Sum + scores.NextSum) / float64(scores.Targets+scores.Pairs)
		if got := steps(t, tr, [][]Row{{row}}, 1, 1)[0]; !(math.Abs(got-want) < 1e-5) {
			t.Errorf("the loss is %v, want %v", got, want)
		}
		for name, values := range trained(t, tr) {
			if strings.HasPrefix(name, "cls.") && strings.Count(name, ".") == 2 && slices.Equal(values, before[name]) != (name[:8] == resting[:8]) {
				t.Errorf("without a target for %s: %s", resting, name)
			}
		}
	}
}

func renamed(r *strings.Replacer) func([]weights.Item) []weights.Item {
	return func(all []weights.Item) []weights.Item {
		for i := range all {
			all[i].Name = r.Replace(all[i].Name)
		}
		return all
	}
}

func without(prefixes ...string) func([]weights.Item) []weights.Item {
	return func(all []weights.Item) []weights.Item {
		return slices.DeleteFunc(all, func(item weights.Item) bool {
			return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(item.Name, p) })
		})
	}
}

func TestOldEncoderNames(t *testing.T) {
	opts, notice := rewritten(t, "bert", func(all []weights.Item) []weights.Item {
		all = append(all, named("cls.predictions.decoder.weight", all[0]), named("embeddings.position_ids", all[1]))
		return renamed(strings.NewReplacer("LayerNorm.weight", "LayerNorm.gamma", "LayerNorm.bias", "LayerNorm.beta",
			"bert.", "", "predictions.bias", "predictions.decoder.bias"))(all)
	}), ""
	opts.Notice = func(text string) { notice += text }
	matchesReference(t, start(t, opts), fixture("bert").Model, masked(t)[0])
	if strings.Contains(notice, "safetensors") {
		t.Errorf("noticed %q", notice)
	}
	_, err := New(t.Context(), rewritten(t, "roberta", renamed(strings.NewReplacer("layer_norm.weight", "layer_norm.gamma"))))
	wantError(t, err, `"lm_head.layer_norm.weight" is missing`)
}

func TestAMissingWeightIsAnErrorAndANewHeadANotice(t *testing.T) {
	for _, name := range []string{"cls.predictions.bias", "bert.pooler.dense.weight", "bert.encoder.layer.1.output.dense.bias"} {
		_, err := New(t.Context(), rewritten(t, "bert", without(name)))
		wantError(t, err, name+`" is missing`)
	}
	opts, notice := rewritten(t, "bert", without("cls.")), ""
	opts.Notice = func(text string) { notice += text }
	got, source := trained(t, start(t, opts)), trained(t, start(t, fixture("bert")))
	if !strings.Contains(notice, "no masked-token head and no next-sentence head") {
		t.Errorf("noticed %q", notice)
	}
	fresh := opts
	fresh.Random = true
	for name, want := range trained(t, start(t, fresh)) {
		if !strings.HasPrefix(name, "cls.") {
			want = source[name]
		}
		if !slices.Equal(got[name], want) {
			t.Errorf("%s is wrong", name)
		}
	}
	opts.LoRA = &LoRA{}
	_, err := New(t.Context(), opts)
	wantError(t, err, "remove lora")
}

func TestMaskedTokensAloneKeepTheNextSentenceHead(t *testing.T) {
	opts := fixture("bert")
	opts.Objective = "mlm"
	tr := start(t, opts)
	steps(t, tr, masked(t), 1, 2)
	opts.Resume = save(t, tr)
	got, source := readTensors(t, tr, export(t, start(t, opts)), "model.safetensors"), readTensors(t, tr, opts.Model, "model.safetensors")
	for name, want := range source {
		if unused := strings.Contains(name, "pooler") || strings.Contains(name, "seq_rel"); unused && !reflect.DeepEqual(got[name], want) {
			t.Errorf("%s was lost", name)
		}
	}
	opts.Objective = "mlm+nsp"
	_, err := New(t.Context(), opts)
	wantError(t, err, "step.objective")
}

func TestAnEncodersVocabularyGrows(t *testing.T) {
	each(t, encoders, func(t *testing.T, opts Options, _ expected) {
		old := trained(t, start(t, opts))
		opts.Vocab, opts.Config = 66, map[string]any{"dtype": "float32"}
		tr := start(t, opts)
		before, grown := trained(t, tr), 0
		steps(t, tr, withNewTokensFor(tr), 1, 1)
		dir := export(t, tr)
		saved := readTensors(t, tr, dir, "model.safetensors")
		for name, values := range before {
			n := len(old[name])
			if len(values) == n {
				continue
			}
			grown++
			mean := make([]float32, n/64)
			for i, v := range old[name] {
				mean[i%len(mean)] += v / 64
			}
			if moved := distance(saved[name][n:], values[n:]); distance(values, slices.Concat(old[name], mean, mean)) > 1e-6 || moved == 0 || moved > 0.01 {
				t.Errorf("%s: the new rows began as %v and moved by %v", name, values[n:], moved)
			}
		}
		want := 2 // the embedding and the bias
		if filepath.Base(opts.Model) == "xlm-roberta" {
			want++
		}
		if size := readJSON[map[string]any](t, dir, "config.json")["vocab_size"]; grown != want || size != 66.0 {
			t.Errorf("%d weights grew, and vocab_size is %v", grown, size)
		}
	})
}

func TestFLOPs(t *testing.T) {
	const blocks, attention = 6 * 12 * 12 * 768 * 768, 12 * 12 * 768 * 128
	for shape, want := range map[string]float64{
		"opt-125m":  blocks + attention/2 + 6*768*50272,
		"bert-base": blocks + attention + 0.15*6*768*(768+30522),
	} {
		f, err := Inspect(Options{Model: configFolder(t, shapes[shape])})
		check(t, err)
		if got := f.FLOPsPerToken(128); math.Abs(got-want) > 1 {
			t.Errorf("%s: %v, want %v", shape, got, want)
		}
	}
}
