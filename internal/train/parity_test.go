package train

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/flow/flow/internal/model/weights"
	"github.com/flow/flow/internal/optim"
	"github.com/flow/flow/internal/torch"
)

// The fixtures and the settings below come from make.py there.
const fixtures = "../model/testdata"

var (
	decoders = []string{"gpt2", "opt", "opt-350m", "llama", "mistral", "gemma", "qwen2", "qwen3"}
	// Only bert has the next-sentence head, and only xlm-roberta an output layer of its own.
	encoders  = []string{"bert", "bert-mlm", "roberta", "xlm-roberta"}
	adamW     = optim.Config{LR: 3e-3, Betas: []float64{0.8, 0.95}, Eps: 1e-6, WeightDecay: 0.1, Clip: 0.5}
	adafactor = optim.Config{Type: optim.Adafactor, LR: 3e-3, WeightDecay: 0.1, Clip: 0.5}
)

type expected struct {
	Loss, LossNotIsolated, AutocastError float64
	Prompt, Greedy                       []int32
	Parameters                           int64
	AdamW, Adafactor                     []float64
	Scores                               Scores
	// Fresh holds the mean, the deviation and the number of zeros of each weight as initialised.
	Fresh map[string][3]float64
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readJSON[T any](t testing.TB, path ...string) (v T) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	check(t, json.Unmarshal(text, &v))
	return v
}

func batches(t testing.TB) [][]Row { return readJSON[[][]Row](t, fixtures, "batches.json") }

func masked(t testing.TB) [][]Row { return readJSON[[][]Row](t, fixtures, "masked.json") }

// batchesFor returns the batches of the kind that the model learns from.
func batchesFor(t testing.TB, opts Options) [][]Row {
	if strings.Contains(filepath.Base(opts.Model), "bert") {
		return masked(t)
	}
	return batches(t)
}

// fixture runs on FLOW_TEST_DEVICE, which lets the same tests check a GPU.
func fixture(name string) Options {
	device := os.Getenv("FLOW_TEST_DEVICE")
	if device == "" {
		device = "cpu"
	}
	return Options{
		Objective: map[string]string{"bert": "mlm+nsp"}[name],
		Model:     filepath.Join(fixtures, "parity", name), Device: device, Threads: 1, Deterministic: true,
		Precision: "fp32", Isolate: true, MicroBatch: 2, Optimizer: adamW,
	}
}

func start(t testing.TB, opts Options) *Trainer {
	t.Helper()
	tr, err := New(t.Context(), opts)
	check(t, err)
	t.Cleanup(func() { check(t, tr.Close()) })
	return tr
}

func eachArchitecture(t *testing.T, f func(t *testing.T, opts Options, want expected)) {
	each(t, slices.Concat(decoders, encoders), f)
}

func each(t *testing.T, names []string, f func(t *testing.T, opts Options, want expected)) {
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			opts := fixture(name)
			f(t, opts, readJSON[expected](t, opts.Model, "expected.json"))
		})
	}
}

type tensors map[string][]float32

func readTensors(t testing.TB, tr *Trainer, dir, name string) tensors {
	t.Helper()
	files, err := weights.Open(dir, name)
	check(t, err)
	defer files.Close()
	all := tensors{}
	check(t, tr.do(func(s *torch.Scope) error {
		for name, stored := range files.Tensors {
			dst := s.Empty(torch.Float32, stored.Shape()...)
			if err := stored.Into(s, dst); err != nil {
				return err
			}
			all[name] = s.Floats(dst)
		}
		return nil
	}))
	return all
}

func logits(t testing.TB, tr *Trainer, rows []Row) (all []float32) {
	t.Helper()
	m, b := tr.facts.model, tr.facts.flatten(rows)
	b.Wanted = nil
	check(t, tr.do(func(s *torch.Scope) error {
		p := m.Begin(s, b.Input)
		all = s.Floats(m.Logits(s, p, m.Forward(s, p)))
		return nil
	}))
	return all
}

func gradients(t testing.TB, tr *Trainer, rows []Row) tensors {
	t.Helper()
	all := tensors{}
	check(t, tr.do(func(s *torch.Scope) error {
		b := tr.facts.flatten(rows)
		tr.accumulate(s, 1, rows, 1/float64(b.count), 1/float64(max(len(b.Next), 1)))
		for _, w := range tr.facts.model.Trainable() {
			all[w.Name] = s.Floats(s.Grad(w.Value))
			s.ClearGrads(w.Value)
		}
		return nil
	}))
	return all
}

func trained(t testing.TB, tr *Trainer) tensors {
	t.Helper()
	all := tensors{}
	check(t, tr.do(func(s *torch.Scope) error {
		for _, w := range tr.facts.model.Trainable() {
			all[w.Name] = s.Floats(w.Value)
		}
		return nil
	}))
	return all
}

// distance is the largest difference, and infinite if the lengths differ or a value is not a number.
func distance[T float32 | float64](a, b []T) (d float64) {
	if len(a) != len(b) || len(a) == 0 {
		return math.Inf(1)
	}
	for i := range a {
		d = max(d, math.Abs(float64(a[i])-float64(b[i])))
	}
	if math.IsNaN(d) {
		return math.Inf(1)
	}
	return d
}

func largest(v []float32) float64 { return distance(v, make([]float32, len(v))) }

// agree holds each tensor's largest error to 1e-4 of its largest value plus 1e-6 of the largest of all.
// It returns the largest share of its bound that an error took.
func agree(t testing.TB, got, want tensors) (share float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Errorf("%d tensors, want %d", len(got), len(want))
	}
	top := 0.0
	for _, v := range want {
		top = max(top, largest(v))
	}
	for name, v := range want {
		d, bound := distance(got[name], v), 1e-4*largest(v)+1e-6*top
		if share = max(share, d/bound); d > bound {
			t.Errorf("%s: error %.3g, over %.3g", name, d, bound)
		}
	}
	return share
}

// matchesReference compares logits and every gradient with dir/expected.safetensors.
func matchesReference(t testing.TB, tr *Trainer, dir string, rows []Row) {
	t.Helper()
	want := readTensors(t, tr, dir, "expected.safetensors")
	ofLogits := agree(t, tensors{"logits": logits(t, tr, rows)}, tensors{"logits": want["logits"]})
	delete(want, "logits")
	ofGradients := agree(t, gradients(t, tr, rows), want)
	t.Logf("the logits' error takes %.3f of its bound, and the worst gradient's %.3f", ofLogits, ofGradients)
}

func steps(t testing.TB, tr *Trainer, data [][]Row, from, to int) (losses []float64) {
	t.Helper()
	for n := from; n <= to; n++ {
		r, err := tr.Step(n, data[(n-1)%len(data)], tr.facts.opts.Optimizer.LR)
		check(t, err)
		losses = append(losses, r.Loss)
	}
	return losses
}

func lossError(t testing.TB, opts Options, want []float64) float64 {
	t.Helper()
	return distance(steps(t, start(t, opts), batchesFor(t, opts), 1, 20), want)
}

func meanLoss(t testing.TB, tr *Trainer, rows []Row) float64 {
	t.Helper()
	scores, err := tr.Evaluate(rows)
	check(t, err)
	return scores.Sum/float64(scores.Targets) + scores.NextSum/float64(max(scores.Pairs, 1))
}

func TestLogitsAndGradients(t *testing.T) {
	eachArchitecture(t, func(t *testing.T, opts Options, want expected) {
		tr := start(t, opts)
		matchesReference(t, tr, opts.Model, batchesFor(t, opts)[0])
		if got := tr.Facts().Parameters; got != want.Parameters {
			t.Errorf("%d parameters, want %d", got, want.Parameters)
		}
	})
}

func TestEvaluationLoss(t *testing.T) {
	eachArchitecture(t, func(t *testing.T, opts Options, want expected) {
		for isolate, want := range map[bool]float64{true: want.Loss, false: want.LossNotIsolated} {
			if opts.Objective == "mlm+nsp" && !isolate {
				continue // the reference has one pair in a sequence
			}
			opts.Isolate, opts.Frozen = isolate, isolate
			if got := meanLoss(t, start(t, opts), batchesFor(t, opts)[0]); !(math.Abs(got-want) < 1e-5) {
				t.Errorf("isolate %v: %v, want %v", isolate, got, want)
			}
		}
	})
}

func TestTwentySteps(t *testing.T) {
	eachArchitecture(t, func(t *testing.T, opts Options, want expected) {
		if d := lossError(t, opts, want.AdamW); d > 1e-4 {
			t.Errorf("AdamW's losses are off by %.3g", d)
		}
		if opts.Optimizer = adafactor; filepath.Base(opts.Model) == "gpt2" {
			opts.Optimizer.Eps = 1e-12 // make.py says why
		}
		if d := lossError(t, opts, want.Adafactor); d > 1e-4 {
			t.Errorf("Adafactor's losses are off by %.3g", d)
		}
	})
}

func TestTwentyStepsNoticeAWrongSetting(t *testing.T) {
	each(t, []string{"gpt2", "opt", "llama", "bert", "roberta"}, func(t *testing.T, opts Options, want expected) {
		for name, spoil := range map[string]func(*optim.Config){
			"no decay":         func(c *optim.Config) { c.WeightDecay = 0 },
			"decay everywhere": func(c *optim.Config) { c.NoDecay = []string{} },
			"no clipping":      func(c *optim.Config) { c.Clip = 0 },
			"beta 1":           func(c *optim.Config) { c.Betas = []float64{0.9, 0.95} },
			"beta 2":           func(c *optim.Config) { c.Betas = []float64{0.8, 0.999} },
		} {
			opts.Optimizer = adamW
			spoil(&opts.Optimizer)
			if d := lossError(t, opts, want.AdamW); d <= 1e-4 {
				t.Errorf("%s: off by only %.3g", name, d)
			}
		}
	})
}

// gradientError is the Euclidean distance over all gradients.
func gradientError(got, want tensors) float64 {
	sum := 0.0
	for name, values := range got {
		for i, v := range values {
			sum += math.Pow(float64(v-want[name][i]), 2)
		}
	}
	return math.Sqrt(sum)
}

func TestBF16IsAsCloseAsAutocast(t *testing.T) {
	eachArchitecture(t, func(t *testing.T, opts Options, want expected) {
		opts.Precision = "bf16"
		tr := start(t, opts)
		got := gradientError(gradients(t, tr, batchesFor(t, opts)[0]), readTensors(t, tr, opts.Model, "expected.safetensors"))
		if !(got <= 2*want.AutocastError) || got < want.AutocastError/100 {
			t.Errorf("error %.3g against autocast's %.3g", got, want.AutocastError)
		}
	})
}

func generate(t testing.TB, tr *Trainer, prompt []int32, opts GenerateOptions) (ids []int32) {
	t.Helper()
	check(t, tr.Generate(t.Context(), prompt, opts, func(id int32) { ids = append(ids, id) }))
	return ids
}

func TestGreedyGeneration(t *testing.T) {
	each(t, decoders, func(t *testing.T, opts Options, want expected) {
		tr := start(t, opts)
		got := generate(t, tr, want.Prompt, GenerateOptions{MinTokens: 24, MaxTokens: 24, Stop: tr.Facts().EOS})
		if !slices.Equal(got, want.Greedy) {
			t.Errorf("got %v, want %v", got, want.Greedy)
		}
	})
}

// The adapters are peft's: on Conv1D, with rsLoRA, with trained token rows, and on the head by a pattern.
func TestLoRAFollowsPEFT(t *testing.T) {
	for _, name := range []string{"gpt2", "opt", "llama", "mistral", "bert-mlm"} {
		for _, recompute := range []bool{false, true} {
			opts := fixture(name)
			opts.Adapter, opts.Recompute = filepath.Join(fixtures, "adapters", name), recompute
			if d := lossError(t, opts, readJSON[expected](t, opts.Adapter, "expected.json").AdamW); d > 1e-4 {
				t.Errorf("%s, recompute %v: losses are off by %.3g", name, recompute, d)
			}
		}
	}
}
