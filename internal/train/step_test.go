package train

import (
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/flow/flow/internal/model"
	"github.com/flow/flow/internal/optim"
	"github.com/flow/flow/internal/torch"
)

func TestTargets(t *testing.T) {
	const eos, no = 2, torch.Ignore // eos is qwen3's padding id too
	row := Row{IDs: []int32{5, eos, 7, 8, eos}, Lengths: []int32{2, 0, 3}}
	masked := row
	masked.Mask = []bool{true, false, true, false, true}
	for _, c := range []struct {
		row     Row
		isolate bool
		want    []int64
	}{
		{row, true, []int64{eos, no, 8, eos, no}},
		{row, false, []int64{eos, 7, 8, eos, no}},
		{masked, true, []int64{no, no, no, eos, no}},
	} {
		if got := (Facts{opts: Options{Isolate: c.isolate}, model: &model.Model{}}).flatten([]Row{c.row}).Tokens; !slices.Equal(got, c.want) {
			t.Errorf("%+v: targets %v", c, got)
		}
	}
	if scores, err := start(t, fixture("qwen3")).Evaluate([]Row{row}); err != nil || scores.Targets != 3 {
		t.Errorf("%+v, %v", scores, err)
	}
}

func TestPassesWithOneAndNineTargets(t *testing.T) {
	rows := []Row{{IDs: []int32{3, 4}}, {IDs: []int32{9, 8, 7, 6, 5, 4, 3, 2, 1, 0}}}
	var results []Result
	for _, microBatch := range []int{1, 2} {
		opts := fixture("llama")
		opts.MicroBatch = microBatch
		tr := start(t, opts)
		want := (meanLoss(t, tr, rows[:1]) + 9*meanLoss(t, tr, rows[1:])) / 10
		r, err := tr.Step(1, rows, 1e-3)
		check(t, err)
		if r.Targets != 10 || r.Tokens != 12 || !(math.Abs(r.Loss-want) < 1e-5) {
			t.Errorf("%+v, want the loss %v", r, want)
		}
		results = append(results, r)
	}
	if !(math.Abs(results[0].GradNorm/results[1].GradNorm-1) < 1e-5) {
		t.Errorf("the gradient depends on the micro-batch: %+v", results)
	}
}

func TestASecondDocumentIgnoresTheFirst(t *testing.T) {
	eachArchitecture(t, func(t *testing.T, opts Options, _ expected) {
		for _, opts.Isolate = range []bool{true, false} {
			tr := start(t, opts)
			alone := logits(t, tr, []Row{{IDs: []int32{7, 8, 9}, Next: []int32{0}}})
			packed := logits(t, tr, []Row{{IDs: []int32{3, 4, 7, 8, 9}, Lengths: []int32{2, 3}, Next: []int32{0, 0}}})
			if d := distance(packed[2*tr.Facts().Vocab:], alone); (d < 1e-5) != opts.Isolate {
				t.Errorf("isolate %v: the logits differ by %.3g", opts.Isolate, d)
			}
		}
	})
}

func TestBadRowsAreRefused(t *testing.T) {
	opts := fixture("opt")
	tr := start(t, opts)
	steps(t, tr, [][]Row{{{IDs: make([]int32, 48)}}}, 1, 1) // the last position, after OPT's offset
	for want, row := range map[string]Row{
		"longer than the model's 48 positions": {IDs: make([]int32, 49)},
		"id 64 lies outside":                   {IDs: []int32{1, 64}},
		"id -1 lies outside":                   {IDs: []int32{-1, 1}},
		"lengths sum to 3":                     {IDs: []int32{1, 2}, Lengths: []int32{3}},
		"has -1 tokens":                        {IDs: []int32{1, 2}, Lengths: []int32{3, -1}},
		"remove the mask stage":                {IDs: []int32{1, 2}, Labels: []int32{1, 2}},
		"its mask has 1":                       {IDs: []int32{1, 2}, Mask: []bool{true}},
	} {
		_, err := tr.Step(2, []Row{row}, 1e-3)
		wantError(t, err, want)
		_, err = tr.Evaluate([]Row{row})
		wantError(t, err, want)
	}
}

func TestABatchWithNoTargetsIsSkipped(t *testing.T) {
	tr := start(t, fixture("gpt2"))
	before := trained(t, tr)
	for _, rows := range [][]Row{nil, {{}}, {{IDs: []int32{4}}, {IDs: []int32{4, 5}, Mask: []bool{false, false}}}} {
		r, err := tr.Step(1, rows, 1)
		if err != nil || !r.Skipped || r.Loss != 0 || !reflect.DeepEqual(trained(t, tr), before) {
			t.Errorf("%v: %+v, %v", rows, r, err)
		}
		if scores, err := tr.Evaluate(rows); scores != (Scores{}) || err != nil {
			t.Errorf("%v: %+v, %v", rows, scores, err)
		}
	}
}

func TestRecomputationChangesNoGradient(t *testing.T) {
	for _, lora := range []*LoRA{nil, {Dropout: 0.3, Targets: []string{"all-linear", "lm_head"}}} {
		for _, precision := range []string{"fp32", "bf16"} {
			var got []tensors
			opts := withDropout()
			opts.LoRA, opts.Precision = lora, precision
			for _, opts.Recompute = range []bool{false, true} {
				tr := start(t, opts)
				steps(t, tr, batches(t), 1, 1)
				got = append(got, gradients(t, tr, batches(t)[1]))
				for name, values := range trained(t, tr) {
					if largest(values) == 0 {
						t.Errorf("%s did not move", name)
					}
				}
			}
			if !reflect.DeepEqual(got[0], got[1]) {
				t.Errorf("LoRA %v, %s: the gradients differ", lora, precision)
			}
		}
	}
}

func TestEachDropoutIsKeyedBySeedStepAndRow(t *testing.T) {
	for _, c := range [][2]string{
		{"gpt2", "embd_pdrop"}, {"gpt2", "attn_pdrop"}, {"gpt2", "resid_pdrop"},
		{"opt", "dropout"}, {"opt", "attention_dropout"}, {"llama", "attention_dropout"}, {"llama", "lora"},
		{"bert", "hidden_dropout_prob"}, {"bert", "attention_probs_dropout_prob"},
	} {
		loss := func(seed uint64, step int, rows ...Row) float64 {
			opts := fixture(c[0])
			opts.Seed, opts.MicroBatch = seed, 1
			if c[1] == "lora" {
				opts.Adapter, opts.LoRA = fixtures+"/adapters/llama", &LoRA{Dropout: 0.3}
			} else {
				opts.Config = map[string]any{c[1]: 0.3}
			}
			tr := start(t, opts)
			if step == 0 {
				return meanLoss(t, tr, rows)
			}
			return steps(t, tr, [][]Row{rows}, step, step)[0]
		}
		row := batchesFor(t, fixture(c[0]))[0][0]
		base := loss(1, 1, row)
		if loss(1, 1, row) != base || loss(1, 0, row) != loss(2, 0, row) {
			t.Errorf("%v: not repeatable, or on in evaluation", c)
		}
		if others := []float64{loss(2, 1, row), loss(1, 2, row), loss(1, 1, Row{}, row), loss(1, 0, row)}; slices.Contains(others, base) {
			t.Errorf("%v: %v is among %v", c, base, others)
		}
	}
}

func TestFP16(t *testing.T) {
	opts, data := fixture("opt"), batches(t)
	want := readJSON[expected](t, opts.Model, "expected.json").AdamW
	data[0] = append([]Row{{IDs: []int32{4, 5, 6}, Mask: make([]bool, 3)}}, data[0]...) // a row with no target
	opts.Precision = "fp16"
	tr := start(t, opts)
	before := trained(t, tr)
	tr.scaler.Scale = 1 << 26
	var r Result
	for scale := tr.scaler.Scale; ; scale /= 2 {
		var err error
		if r, err = tr.Step(1, data[0], adamW.LR); err != nil || r.LossScale != scale {
			t.Fatalf("%+v, %v", r, err)
		}
		if !r.Skipped {
			break
		}
		if !reflect.DeepEqual(trained(t, tr), before) {
			t.Fatal("a skipped step changed the weights")
		}
	}
	if r.LossScale == 1<<26 || r.LossScale < 1<<10 {
		t.Errorf("the scale settled at %v", r.LossScale)
	}
	tr.scaler = lossScaler{Scale: 1024, Good: stepsToGrow - 3}
	if got := append([]float64{r.Loss}, steps(t, tr, data, 2, 6)...); distance(got, want[:6]) > 0.01 {
		t.Errorf("losses %v, and in fp32 %v", got, want[:6])
	}
	opts.Resume = save(t, tr)
	if got := start(t, opts).scaler; got != (lossScaler{Scale: 2048, Good: 2}) {
		t.Errorf("resumed with %+v", got)
	}
}

func TestANonFiniteLossChangesNothing(t *testing.T) {
	for _, precision := range []string{"fp32", "bf16", "fp16"} {
		opts := fixture("gpt2")
		opts.Precision = precision
		tr := start(t, opts)
		steps(t, tr, batches(t), 1, 1)
		check(t, tr.do(func(s *torch.Scope) error {
			s.Op("fill_.Scalar", s.Detach(tr.facts.model.Linears[0].Bias.Value), math.Inf(1))
			return nil
		}))
		before := content(t, save(t, tr))
		_, err := tr.Step(2, batches(t)[1], 1e-3)
		if e, ok := errors.AsType[*NonFiniteError](err); !ok || e.Step != 2 || !reflect.DeepEqual(content(t, save(t, tr)), before) {
			t.Errorf("%s: %v, or the state changed", precision, err)
		}
		wantError(t, tr.Generate(t.Context(), []int32{1}, GenerateOptions{MaxTokens: 1}, func(int32) {}), "not finite")
	}
}

// failOnce makes the next backward pass ask the allocator for more than any machine has, half way through.
func failOnce(tr *Trainer) {
	l := tr.facts.model.Linears[0]
	forward, calls := l.Forward, 0
	l.Forward = func(s *torch.Scope, p *model.Pass, x *torch.Tensor) *torch.Tensor {
		if calls++; calls == 2 { // with recomputation, the later blocks have their gradients by now
			s.Empty(torch.Uint8, 1<<60)
		}
		return forward(s, p, x)
	}
}

func TestOutOfMemory(t *testing.T) {
	opts, data := withDropout(), batches(t)
	opts.Recompute = true
	fixed := start(t, opts)
	failOnce(fixed)
	_, err := fixed.Step(1, data[0], 1e-3)
	if e, ok := errors.AsType[*OutOfMemoryError](err); !ok || strings.Contains(e.Error(), "recompute") {
		t.Errorf("got %v", err)
	}
	wantError(t, err, "step.micro_batch")
	steps(t, fixed, data, 1, 2)

	var notice string
	opts.MicroBatch, opts.Notice = 0, func(text string) { notice = text }
	auto := start(t, opts)
	failOnce(auto)
	steps(t, auto, data, 1, 2)
	if !strings.Contains(notice, "3 rows a pass; going on with 2") || !reflect.DeepEqual(trained(t, auto), trained(t, fixed)) {
		t.Errorf("the halved run differs from one that began so; notice %q", notice)
	}

	opts.Random, opts.Config = true, map[string]any{"n_embd": 1 << 17, "n_layer": 1000}
	_, err = New(t.Context(), opts)
	wantError(t, err, "this needs about")
}

func TestTrace(t *testing.T) {
	opts, seen := fixture("llama"), map[string]int{}
	opts.MicroBatch, opts.Trace = 3, func(name string, _ time.Time, _ time.Duration) { seen[name]++ }
	steps(t, start(t, opts), batches(t), 1, tracedSteps+2)
	for _, name := range []string{"forward embedding", "loss head", "backward block 1", "update weights", "cos"} {
		if seen[name] != tracedSteps {
			t.Errorf("%q came %d times", name, seen[name])
		}
	}
}

func TestGenerationLimits(t *testing.T) {
	opts := fixture("opt")
	tr, want := start(t, opts), readJSON[expected](t, opts.Model, "expected.json")
	free := generate(t, tr, want.Prompt, GenerateOptions{MaxTokens: 1000})
	if len(want.Prompt)+len(free) != tr.Facts().Positions {
		t.Errorf("%d tokens", len(free))
	}
	if got := generate(t, tr, want.Prompt, GenerateOptions{MaxTokens: 9, Stop: free[:1]}); len(got) != 0 {
		t.Errorf("went on past a stop token: %v", got)
	}
	sample := func(seed uint64) []int32 {
		return generate(t, tr, want.Prompt, GenerateOptions{Temperature: 1, MaxTokens: 12, Seed: seed})
	}
	if first := sample(1); !slices.Equal(first, sample(1)) || slices.Equal(first, sample(2)) {
		t.Error("a sample is not a function of its seed")
	}
	for want, prompt := range map[string][]int32{"no tokens": nil, "no room": make([]int32, 48), "outside": {64}} {
		wantError(t, tr.Generate(t.Context(), prompt, GenerateOptions{MaxTokens: 1}, nil), want)
	}
}

func TestAnyGoroutine(t *testing.T) {
	tr, data := start(t, withDropout()), batches(t)
	var group sync.WaitGroup
	for n := range 4 {
		dir := t.TempDir()
		group.Go(func() {
			_, stepErr := tr.Step(n+1, data[n], 1e-3)
			_, lossErr := tr.Evaluate(data[n])
			snapshot, err := tr.Snapshot()
			if err == nil {
				err = snapshot.Write(dir)
			}
			if err := errors.Join(stepErr, lossErr, err, Verify(dir)); err != nil || tr.Memory().Host == 0 || tr.Describe().Threads != 1 {
				t.Error(err, tr.Memory(), tr.Describe())
			}
		})
	}
	group.Wait()
	check(t, tr.Close())
	_, err := tr.Evaluate(data[0])
	wantError(t, err, "closed")
}

func deviceMemory(t testing.TB, tr *Trainer) (m torch.Memory) {
	check(t, tr.do(func(s *torch.Scope) error {
		m = s.Memory()
		s.ResetPeak()
		return nil
	}))
	return m
}

func TestEvaluationKeepsNoLogits(t *testing.T) {
	tr := start(t, withDropout())
	peak := func(rows int) int64 {
		deviceMemory(t, tr)
		meanLoss(t, tr, randomRows(rand.New(rand.NewPCG(1, 1)), rows, 64, 1024))
		return deviceMemory(t, tr).Peak
	}
	const oneRow = 64 * 1024 * 4
	if few, many := peak(2), peak(100); many > few+oneRow {
		t.Errorf("2 rows took %d bytes, and 100 took %d", few, many)
	}
}

func TestMemoryIsFlat(t *testing.T) {
	opts, random := withDropout(), rand.New(rand.NewPCG(3, 4))
	opts.Precision, opts.Optimizer = "auto", optim.Config{LR: 1e-4, Clip: 1}
	tr := start(t, opts)
	run := func(from, to int) (tensors, resident int64) {
		for n := from; n <= to; n++ {
			rows := randomRows(random, 1, 2+random.IntN(90), 1024)
			for left := int32(len(rows[0].IDs)); left > 0; {
				length := 1 + random.Int32N(left)
				rows[0].Lengths, left = append(rows[0].Lengths, length), left-length
			}
			steps(t, tr, [][]Row{rows}, n, n)
			if n%250 == 0 {
				meanLoss(t, tr, rows)
				generate(t, tr, []int32{1}, GenerateOptions{MaxTokens: 8})
				save(t, tr)
			}
		}
		debug.FreeOSMemory()
		return deviceMemory(t, tr).Allocated, tr.Memory().Host
	}
	tensors, resident := run(1, 500)
	tensorsAfter, residentAfter := run(501, 2000)
	t.Log("resident set:", resident, "then", residentAfter)
	if tensorsAfter != tensors || residentAfter > resident+8<<20 {
		t.Errorf("tensors went from %d to %d bytes, and the resident set from %d to %d", tensors, tensorsAfter, resident, residentAfter)
	}
}
