package train

import (
	"bytes"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/flow/flow/internal/optim"
	"github.com/flow/flow/internal/torch"
)

// withNewTokens uses the ids 64 and 65, just past the fixtures' vocabulary.
var withNewTokens = [][]Row{{{IDs: []int32{3, 64, 9, 65, 64, 2, 65, 7}}}}

// withNewTokensFor labels those rows for an encoder.
func withNewTokensFor(tr *Trainer) [][]Row {
	row := withNewTokens[0][0]
	if tr.Facts().Encoder {
		row.Labels, row.Next = []int32{NoLabel, 65, NoLabel, 64, 64, 5, NoLabel, 7}, []int32{1}
	}
	return [][]Row{{row}}
}

func TestAFreshAdapterChangesNothingAndAMergedOneEverything(t *testing.T) {
	eachArchitecture(t, func(t *testing.T, opts Options, want expected) {
		opts.LoRA = &LoRA{Rank: 2, Alpha: 6, Targets: []string{"all-linear"}}
		if got := meanLoss(t, start(t, opts), batchesFor(t, opts)[0]); !(math.Abs(got-want.Loss) < 1e-5) {
			t.Errorf("a fresh adapter's loss is %v, want %v", got, want.Loss)
		}
		opts.Vocab, opts.NewTokens, opts.Config = 66, []int32{64, 65}, map[string]any{"dtype": "float32"}
		tr := start(t, opts)
		data := withNewTokensFor(tr)
		steps(t, tr, data, 1, 5)
		after := tensors{"logits": logits(t, tr, data[0])}

		continued := fixture(filepath.Base(opts.Model))
		continued.Adapter, continued.Frozen = export(t, tr), true
		agree(t, tensors{"logits": logits(t, start(t, continued), data[0])}, after)

		tr.facts.opts.LoRA.Merge = true
		merged := fixture("")
		merged.Model = export(t, tr)
		agree(t, tensors{"logits": logits(t, start(t, merged), data[0])}, after)
	})
}

func TestNewTokensAreTrainedAndSaved(t *testing.T) {
	for name, tables := range map[string]int{"llama": 1, "mistral": 2} { // tied and not
		for _, lora := range []*LoRA{nil, {}} {
			opts := fixture(name)
			opts.Vocab, opts.NewTokens, opts.LoRA = 66, []int32{64, 65}, lora
			tr := start(t, opts)
			before := trained(t, tr)
			steps(t, tr, withNewTokens, 1, 2)
			file, prefix := "model.safetensors", ""
			if lora != nil {
				file, prefix = "adapter_model.safetensors", "base_model.model."
			}
			found := 0
			for name, saved := range readTensors(t, tr, save(t, tr), file) {
				if !strings.Contains(name, "embed_tokens") && !strings.Contains(name, "lm_head") {
					continue
				}
				found++
				old, last := before[strings.TrimPrefix(name, prefix)], len(saved)-32
				if d := distance(saved[last:], old[last:]); d == 0 || d > 0.01 || largest(old[last:]) == 0 {
					t.Errorf("%s: the last row moved by %v from %v", name, d, old[last:])
				}
			}
			if found != tables {
				t.Errorf("%s, LoRA %v: saved %d tables", name, lora, found)
			}
		}
	}
}

func TestAContinuedAdapterTakesMoreTokens(t *testing.T) {
	opts := fixture("llama")
	opts.Adapter, opts.Name = filepath.Join(fixtures, "adapters", "llama"), "org/base"
	const rows = "model.embed_tokens.token_adapter.trainable_tokens_delta"
	old := trained(t, start(t, opts))[rows]
	opts.Vocab, opts.NewTokens = 66, []int32{63, 64, 65}
	tr := start(t, opts)
	if got := trained(t, tr)[rows]; len(got) != 5*32 || !slices.Equal(got[:3*32], old) {
		t.Errorf("%d values, or the old rows changed", len(got))
	}
	if base, ok, err := AdapterBase(export(t, tr)); base != "org/base" || !ok || err != nil {
		t.Error(base, ok, err)
	}
	if _, ok, err := AdapterBase(opts.Model); ok || err != nil {
		t.Error(ok, err)
	}
}

func TestAdaptersThatDoNotFitAreRefused(t *testing.T) {
	source := filepath.Join(fixtures, "adapters", "opt")
	for _, c := range []struct{ old, new, want string }{
		{`"use_dora": false`, `"use_dora": true`, "use_dora: an adapter with this setting is not supported"},
		{`"modules_to_save": null`, `"modules_to_save": ["lm_head"]`, "modules_to_save"},
		{`"rank_pattern": {}`, `"rank_pattern": {"q_proj": 2}`, "rank_pattern"},
		{`"LORA"`, `"IA3"`, "peft_type"},
		{`"init_lora_weights": true`, `"init_lora_weights": "pissa"`, "pissa"},
		{`"r": 4`, `"r": 2`, "has the shape [4 32]"},
		{`"q_proj"`, `"k_proj"`, `k_proj.lora_A.weight" is missing`},
		{`"q_proj"`, `"v_proj"`, "belongs to no layer"},
	} {
		opts := fixture("opt")
		opts.Adapter = t.TempDir()
		for name, data := range content(t, source) {
			if name == "adapter_config.json" {
				data = bytes.Replace(data, []byte(c.old), []byte(c.new), 1)
			}
			check(t, os.WriteFile(filepath.Join(opts.Adapter, name), data, 0o600))
		}
		_, err := New(t.Context(), opts)
		wantError(t, err, c.want)
	}
}

func storage(tr *Trainer) map[string]torch.DType {
	all := map[string]torch.DType{}
	for _, w := range tr.facts.model.Weights {
		all[w.Name] = w.Value.DType()
	}
	return all
}

func TestInt8Base(t *testing.T) {
	for name, skip := range map[string]string{"gpt2": "c_fc", "opt": "fc1", "mistral": "down_proj"} {
		opts := fixture(name)
		opts.Adapter = filepath.Join(fixtures, "adapters", name)
		opts.Quantize = &Quantize{Type: "int8", Skip: []string{skip, "lm_head"}, Threshold: 3}
		tr := start(t, opts)
		got, want := steps(t, tr, batches(t), 1, 20), readJSON[expected](t, opts.Adapter, "expected.json").AdamW
		if d := distance(got, want); d > 0.05 || d < 1e-4 {
			t.Errorf("%s: the losses are %.3g from those on the full base", name, d)
		}
		for _, l := range tr.facts.model.Linears {
			if is := l.Weight.Value.DType(); (is == torch.Int8) == strings.HasSuffix(l.Name, skip) {
				t.Errorf("%s is %v", l.Name, is)
			}
		}
	}
}

func TestMergingOntoInt8UsesTheExactBase(t *testing.T) {
	opts := fixture("gpt2")
	opts.Adapter, opts.LoRA = filepath.Join(fixtures, "adapters", "gpt2"), &LoRA{Merge: true}
	want := content(t, export(t, start(t, opts)))
	opts.Quantize = &Quantize{Type: "int8"}
	if !reflect.DeepEqual(content(t, export(t, start(t, opts))), want) {
		t.Error("the merged models differ")
	}
}

// The fixtures' weights are bf16 already, so holding them so must change no result.
func TestBF16Base(t *testing.T) {
	opts := fixture("llama")
	opts.Adapter, opts.Quantize = filepath.Join(fixtures, "adapters", "llama"), &Quantize{Type: "bf16", Skip: []string{"o_proj"}}
	if d := lossError(t, opts, readJSON[expected](t, opts.Adapter, "expected.json").AdamW); d > 1e-4 {
		t.Errorf("losses are off by %.3g", d)
	}
	types := storage(start(t, opts))
	for _, name := range slices.Sorted(maps.Keys(types)) {
		wide := strings.Contains(name, "o_proj") || strings.Contains(name, "norm") || strings.Contains(name, "lora_") || strings.Contains(name, "delta")
		if (types[name] == torch.Float32) != wide {
			t.Errorf("%s is %v", name, types[name])
		}
	}
}

func TestAdamW8bit(t *testing.T) {
	opts := withDropout()
	opts.Random, opts.Config = true, map[string]any{"n_embd": 64}
	exact := steps(t, start(t, opts), batches(t), 1, 20)
	opts.Optimizer.Type = optim.AdamW8bit
	tr := start(t, opts)
	got := steps(t, tr, batches(t), 1, 20)
	if fall, want := got[0]-got[19], exact[0]-exact[19]; !(fall >= 0.95*want) || want < 1 || distance(got, exact) == 0 {
		t.Errorf("the loss fell by %v, and with AdamW by %v", fall, want)
	}
	for _, w := range tr.facts.model.Weights {
		var bytes int
		for _, state := range tr.optimizer.State() {
			if strings.HasPrefix(state.Name, w.Name+".") {
				bytes += state.Value.Len() * state.Value.DType().Size()
			}
		}
		if share := float64(bytes) / float64(8*w.Len()); w.Role == "linear" && share > 0.3 || w.Role != "linear" && share != 1 {
			t.Errorf("%s has %.2f of AdamW's state", w.Name, share)
		}
	}
}
