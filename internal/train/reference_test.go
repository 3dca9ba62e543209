//go:build reference

package train

import (
	"cmp"
	"math"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/optim"
)

func python(t *testing.T, args ...string) {
	t.Helper()
	interpreter := cmp.Or(os.Getenv("FLOW_TEST_PYTHON"), "python3")
	command := exec.CommandContext(t.Context(), interpreter, append([]string{"-B", filepath.Join(fixtures, "live.py")}, args...)...)
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("live.py %v: %v\n%s", args, err, output)
	}
}

// with runs f on a trainer and frees it at once, since real models are large.
func with(t *testing.T, opts Options, f func(*Trainer)) {
	t.Helper()
	tr := start(t, opts)
	f(tr)
	check(t, tr.Close())
}

func TestRealModels(t *testing.T) {
	still := map[string]any{"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
	for name, config := range map[string]map[string]any{
		"distilbert/distilgpt2":         {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0},
		"HuggingFaceTB/SmolLM2-135M":    nil,
		"google-bert/bert-base-uncased": still,
		"FacebookAI/roberta-base":       still,
	} {
		t.Run(path.Base(name), func(t *testing.T) {
			dir, opts := t.TempDir(), fixture("")
			python(t, "expect", name, dir)
			want := readJSON[struct {
				expected
				Folder  string
				Batches [][]Row
				LR      float64
			}](t, dir, "expected.json")
			opts.Model, opts.Config, opts.Optimizer.LR, opts.Threads = want.Folder, config, want.LR, 0
			if want.Scores.Pairs > 0 {
				opts.Objective = "mlm+nsp"
			}
			with(t, opts, func(tr *Trainer) {
				matchesReference(t, tr, dir, want.Batches[0])
				if f := tr.Facts(); f.Encoder {
					matchesScores(t, tr, want.Batches[0], want.Scores)
				} else if got := generate(t, tr, want.Prompt, GenerateOptions{MinTokens: 24, MaxTokens: 24, Stop: f.EOS}); !slices.Equal(got, want.Greedy) {
					t.Errorf("generated %v, want %v", got, want.Greedy)
				}
				d := distance(steps(t, tr, want.Batches, 1, 20), want.AdamW)
				if t.Logf("20 steps' losses are off by %.3g", d); d > 1e-4 {
					t.Error("which is over 1e-4")
				}
			})
			opts.Precision = "bf16"
			with(t, opts, func(tr *Trainer) {
				ratio := gradientError(gradients(t, tr, want.Batches[0]), readTensors(t, tr, dir, "expected.safetensors")) / want.AutocastError
				if t.Logf("bf16's gradient error is %.2f times autocast's", ratio); !(ratio <= 2) {
					t.Error("which is over twice")
				}
			})
		})
	}
}

// job asks live.py to load a folder, and holds what it should then compute.
type job struct {
	Class, Model, Adapter string
	Vocab, Blank          int
	Rows                  []Row

	name   string
	loss   float64
	logits []float32
	filled []Prediction
	// spare matches the start of the names of the tensors that this class has no use for.
	spare []string
}

// exportJobs trains a fixture with two new tokens, and asks each class that should read the result to do so.
func exportJobs(t *testing.T, name, kind string) []job {
	opts := fixture(name)
	opts.Vocab, opts.NewTokens, opts.Config = 66, []int32{64, 65}, map[string]any{"dtype": "float32"}
	if kind != "full" {
		opts.LoRA = &LoRA{Rank: 2, Alpha: 6, Targets: []string{"all-linear"}, Merge: kind == "merged"}
	}
	tr := start(t, opts)
	data := withNewTokensFor(tr)
	steps(t, tr, data, 1, 5)
	rows := data[0]
	rows[0].Lengths = rows[0].documents()
	j := job{
		Class: "AutoModelForCausalLM", Model: export(t, tr), Vocab: 66, Rows: rows,
		name: name + " " + kind, loss: meanLoss(t, tr, rows), logits: logits(t, tr, rows),
	}
	if kind == "adapter" {
		j.Model, j.Adapter = opts.Model, j.Model
	}
	if !tr.Facts().Encoder {
		return []job{j}
	}
	j.Class = "AutoModelForPreTraining"
	masked := j
	masked.Class, masked.spare = "AutoModelForMaskedLM", []string{"bert.pooler.", "cls.seq_relationship."}
	scores, err := tr.Evaluate(rows)
	check(t, err)
	if masked.loss = scores.Sum / float64(scores.Targets); kind != "adapter" {
		masked.Blank, masked.filled = 2, fill(t, tr, rows[0].IDs, []int{2}, 5)[0]
	}
	if name == "bert-mlm" { // which has no next-sentence head to load
		return []job{masked}
	}
	return []job{j, masked}
}

func TestTransformersAndPEFTLoadOurExports(t *testing.T) {
	var jobs []job
	for _, name := range slices.Concat(decoders, encoders) {
		for _, kind := range []string{"full", "adapter", "merged"} {
			jobs = append(jobs, exportJobs(t, name, kind)...)
		}
	}
	dir := t.TempDir()
	check(t, atomicfile.WriteJSON(filepath.Join(dir, "jobs.json"), jobs))
	python(t, "load", filepath.Join(dir, "jobs.json"))
	results := readJSON[[]struct {
		Loss                float64
		Logits              []float32
		Missing, Unexpected []string
		Filled              []Prediction
	}](t, dir, "results.json")
	for i, j := range jobs {
		t.Run(j.name+" "+j.Class, func(t *testing.T) {
			got := results[i]
			agree(t, tensors{"logits": j.logits}, tensors{"logits": got.Logits})
			unexpected := slices.DeleteFunc(got.Unexpected, func(name string) bool {
				return slices.ContainsFunc(j.spare, func(p string) bool { return strings.HasPrefix(name, p) })
			})
			if !(math.Abs(got.Loss-j.loss) < 1e-4) || len(got.Missing)+len(unexpected) > 0 {
				t.Errorf("the loss is %v against our %v; missing %v, unexpected %v", got.Loss, j.loss, got.Missing, unexpected)
			}
			if !slices.EqualFunc(got.Filled, j.filled, func(a, b Prediction) bool { return a.ID == b.ID && math.Abs(a.Probability-b.Probability) < 1e-5 }) {
				t.Errorf("the pipeline fills in %v, and we %v", got.Filled, j.filled)
			}
		})
	}
}

// TestEightBitsLearnAsWell takes 200 steps on distilgpt2 for each side if FLOW_TEST_LONG is set, else 10.
func TestEightBitsLearnAsWell(t *testing.T) {
	const length = 128
	count, dir := 10, t.TempDir()
	if os.Getenv("FLOW_TEST_LONG") != "" {
		count = 200
	}
	python(t, "text", "distilbert/distilgpt2", dir)
	text := readJSON[struct {
		Folder string
		IDs    []int32
	}](t, dir, "text.json")
	var data [][]Row
	var held []Row
	for i, ids := range slices.Collect(slices.Chunk(text.IDs, length))[:240] {
		if row := (Row{IDs: ids}); i%30 == 0 {
			held = append(held, row)
		} else {
			data = append(data, []Row{row})
		}
	}
	fall := func(vary func(*Options)) (fall float64) {
		opts := fixture("")
		opts.Model, opts.Precision, opts.Threads, opts.Optimizer = text.Folder, "auto", 0, optim.Config{LR: 5e-5, WeightDecay: 0.01, Clip: 1}
		vary(&opts)
		with(t, opts, func(tr *Trainer) {
			fall = meanLoss(t, tr, held)
			steps(t, tr, data, 1, count)
			fall -= meanLoss(t, tr, held)
		})
		return fall
	}
	lora := func(o *Options) { o.LoRA, o.Optimizer.LR = &LoRA{Rank: 16, Alpha: 32}, 1e-3 }
	for _, c := range []struct {
		name         string
		exact, eight func(*Options)
		share        float64
	}{
		{"8-bit AdamW", func(*Options) {}, func(o *Options) { o.Optimizer.Type = optim.AdamW8bit }, 0.95},
		{"LoRA on int8", lora, func(o *Options) { lora(o); o.Quantize = &Quantize{Type: "int8"} }, 0.9},
	} {
		want, got := fall(c.exact), fall(c.eight)
		if t.Logf("%s: validation loss fell by %.4f in %d steps, against %.4f", c.name, got, count, want); !(want > 0.02 && got >= c.share*want) {
			t.Errorf("which is under %v of it", c.share)
		}
	}
}
