package train

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/flow/flow/internal/optim"
)

// withDropout is a GPT-2 with all three dropouts on, and matrices large enough for 8-bit state.
func withDropout() Options {
	opts := fixture("")
	opts.Model, opts.Seed = filepath.Join(fixtures, "tiny-gpt2"), 7
	return opts
}

func save(t testing.TB, tr *Trainer) string {
	t.Helper()
	snapshot, err := tr.Snapshot()
	check(t, err)
	dir := filepath.Join(t.TempDir(), "step")
	check(t, snapshot.Write(dir))
	return dir
}

func export(t testing.TB, tr *Trainer) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "model")
	check(t, tr.Export(dir))
	return dir
}

func content(t testing.TB, dir string) map[string][]byte {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	all := map[string][]byte{}
	for _, entry := range entries {
		all[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name()))
		check(t, err)
	}
	return all
}

func wantError(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}

func TestResumeIsBitIdentical(t *testing.T) {
	lora := &LoRA{Rank: 4, Dropout: 0.2, Targets: []string{"all-linear"}}
	for name, vary := range map[string]func(*Options){
		"adamw":         func(*Options) {},
		"adamw8bit":     func(o *Options) { o.Optimizer.Type = optim.AdamW8bit },
		"adafactor":     func(o *Options) { o.Optimizer = adafactor },
		"bf16":          func(o *Options) { o.Precision, o.Recompute = "bf16", true },
		"fp16":          func(o *Options) { o.Precision = "fp16" },
		"random":        func(o *Options) { o.Random = true },
		"new tokens":    func(o *Options) { o.Vocab = 1030 },
		"lora":          func(o *Options) { o.LoRA, o.Vocab, o.NewTokens = lora, 1026, []int32{5, 1024, 1025} },
		"bf16 base":     func(o *Options) { o.LoRA, o.Quantize = lora, &Quantize{Type: "bf16"} },
		"bert":          func(o *Options) { o.Model, o.Objective, o.Vocab = tinyBERT, "mlm+nsp", 1030 },
		"bert mlm":      func(o *Options) { o.Model, o.Precision, o.Optimizer.Type = tinyBERT, "bf16", optim.AdamW8bit },
		"bert new head": func(o *Options) { o.Model, o.Objective = fixture("bert-mlm").Model, "mlm+nsp" },
		"bert lora":     func(o *Options) { o.Model, o.Objective, o.LoRA, o.Recompute = tinyBERT, "mlm+nsp", lora, true },
		"roberta":       func(o *Options) { o.Model, o.Random, o.Precision = fixture("xlm-roberta").Model, true, "fp16" },
		"int8":          func(o *Options) { o.LoRA, o.Quantize = lora, &Quantize{Type: "int8"} },
	} {
		t.Run(name, func(t *testing.T) {
			opts := withDropout()
			vary(&opts)
			whole, data := start(t, opts), batchesFor(t, opts)
			steps(t, whole, data, 1, 3)
			snapshot, err := whole.Snapshot()
			check(t, err)
			losses := steps(t, whole, data, 4, 7) // while the snapshot waits to be written
			dir := t.TempDir()
			check(t, snapshot.Write(dir))
			want := content(t, save(t, whole))

			restored := start(t, opts)
			steps(t, restored, data, 1, 1)
			check(t, restored.Restore(dir))
			opts.Resume, opts.MicroBatch = dir, 0
			for _, tr := range []*Trainer{restored, start(t, opts)} {
				meanLoss(t, tr, data[0])
				if tr.Facts().Encoder {
					fill(t, tr, []int32{1}, []int{0}, 1)
				} else {
					generate(t, tr, []int32{1}, GenerateOptions{Temperature: 1, MaxTokens: 3})
				}
				if got := steps(t, tr, data, 4, 7); distance(got, losses) != 0 {
					t.Errorf("losses %v, want %v", got, losses)
				}
				if !reflect.DeepEqual(content(t, save(t, tr)), want) {
					t.Error("the checkpoints differ")
				}
			}
		})
	}
}

func TestResumeNeedsNoBaseWeights(t *testing.T) {
	opts := fixture("llama")
	tr := start(t, opts)
	steps(t, tr, batches(t), 1, 2)
	// With no dtype in the config, only the checkpoint can say what to export in.
	config := bytes.Replace(content(t, opts.Model)["config.json"], []byte(`"dtype"`), []byte(`"unused"`), 1)
	opts.Model, opts.Resume = configFolder(t, string(config)), save(t, tr)
	got, want := content(t, export(t, start(t, opts))), content(t, export(t, tr))
	if !bytes.Equal(got["model.safetensors"], want["model.safetensors"]) {
		t.Error("the exports differ")
	}
}

func TestDamageIsFoundBeforeAnythingChanges(t *testing.T) {
	tr := start(t, fixture("llama"))
	steps(t, tr, batches(t), 1, 1)
	dir := save(t, tr)
	steps(t, tr, batches(t), 2, 2)
	before, random := content(t, save(t, tr)), rand.New(rand.NewPCG(1, 1))
	for name, whole := range content(t, dir) {
		path := filepath.Join(dir, name)
		refused := func(how string) {
			if damaged, ok := errors.AsType[*DamagedError](tr.Restore(dir)); !ok || damaged.Path != path {
				t.Errorf("%s %s: got %v", name, how, damaged)
			}
		}
		for range 40 {
			flipped := bytes.Clone(whole)
			flipped[random.IntN(len(whole))] ^= 1
			check(t, os.WriteFile(path, flipped, 0o600))
			refused("with a flipped bit")
		}
		check(t, os.WriteFile(path, whole[:len(whole)-4], 0o600))
		refused("cut")
		check(t, os.Remove(path))
		refused("missing")
		check(t, os.WriteFile(path, whole, 0o600))
	}
	if !reflect.DeepEqual(content(t, save(t, tr)), before) {
		t.Error("a refused checkpoint changed the state")
	}
	saved, err := verify(dir)
	check(t, err)
	check(t, saved.write(dir, formatVersion+1))
	wantError(t, Verify(dir), "use a newer flow")
}

func TestResumeRefusesAnotherSetUp(t *testing.T) {
	opts := fixture("llama")
	full := save(t, start(t, opts))
	opts.LoRA = &LoRA{Rank: 4}
	adapter := save(t, start(t, opts))
	for _, c := range []struct {
		dir, want string
		vary      func(*Options)
	}{
		{full, "step.optimizer.type", func(o *Options) { o.Optimizer = adafactor }},
		{full, "asks for mistral", func(o *Options) { o.Model = fixture("mistral").Model }},
		{full, "1 blocks", func(o *Options) { o.Config = map[string]any{"num_hidden_layers": 1} }},
		{full, "with LoRA", func(o *Options) { o.LoRA = &LoRA{} }},
		{adapter, "alpha 16", func(o *Options) { o.LoRA = &LoRA{Rank: 4, Alpha: 16} }},
	} {
		opts := fixture("llama")
		opts.Resume = c.dir
		c.vary(&opts)
		_, err := New(t.Context(), opts)
		wantError(t, err, c.want)
	}
}

func TestWithNoRoomForACopyTheNextStepWaits(t *testing.T) {
	tr, data := start(t, withDropout()), batches(t)
	steps(t, tr, data, 1, 1)
	want := content(t, save(t, tr))
	tr.facts.info.CUDA, tr.facts.info.TotalMemory = false, 1
	snapshot, err := tr.Snapshot()
	check(t, err)
	defer snapshot.Discard()
	stepped := make(chan error, 1)
	go func() {
		_, err := tr.Step(2, data[1], 1)
		stepped <- err
	}()
	select {
	case <-stepped:
		t.Fatal("the step did not wait")
	case <-time.After(100 * time.Millisecond):
	}
	dir := t.TempDir()
	check(t, snapshot.Write(dir))
	check(t, <-stepped)
	if !reflect.DeepEqual(content(t, dir), want) {
		t.Error("the checkpoints differ")
	}
}

func TestExportGivesBackWhatWasLoaded(t *testing.T) {
	eachArchitecture(t, func(t *testing.T, opts Options, _ expected) {
		tr := start(t, opts)
		first := save(t, tr)
		steps(t, tr, batchesFor(t, opts), 1, 1)
		check(t, tr.RestoreWeights(first))
		dir := export(t, tr)
		source := readTensors(t, tr, opts.Model, "model.safetensors")
		if bias, untied := source["lm_head.decoder.bias"]; untied {
			source["lm_head.bias"] = bias // which transformers 5 does not use, and 4 takes for the same
		}
		if !reflect.DeepEqual(readTensors(t, tr, dir, "model.safetensors"), source) {
			t.Error("the weights differ")
		}
		if file := content(t, dir)["model.safetensors"]; !bytes.Contains(file, []byte(`"BF16"`)) || bytes.Contains(file, []byte(`"F32"`)) {
			t.Error("the weights are not in the source's bf16")
		}
		for _, name := range []string{"config.json", "generation_config.json"} {
			if tr.Facts().Encoder && name != "config.json" {
				continue
			}
			got := readJSON[map[string]any](t, dir, name)
			for key, want := range readJSON[map[string]any](t, opts.Model, name) {
				if !reflect.DeepEqual(got[key], want) {
					t.Errorf("%s: %s is %v, want %v", name, key, got[key], want)
				}
			}
		}
	})
}

func TestShardedExportLoads(t *testing.T) {
	opts, dir := fixture("qwen3"), t.TempDir()
	source := opts.Model
	tr := start(t, opts)
	folder := tr.facts.model.Export()
	folder.ShardBytes = 12000
	sums, err := folder.Write(tr.device, dir)
	check(t, err)
	if _, ok := sums["model.safetensors.index.json"]; !ok || len(sums) < 6 {
		t.Errorf("wrote %v", sums)
	}
	opts.Model = dir
	matchesReference(t, start(t, opts), source, batches(t)[0])
}
