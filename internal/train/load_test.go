package train

import (
	"bytes"
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/flow/flow/internal/model/weights"
	"github.com/flow/flow/internal/optim"
	"github.com/flow/flow/internal/torch"
)

func TestPickledShardsWithNoPrefix(t *testing.T) {
	opts := fixture("opt")
	source := opts.Model
	opts.Model = filepath.Join(fixtures, "opt-pickled")
	matchesReference(t, start(t, opts), source, batches(t)[0])
}

// rewritten is a fixture with other tensors in its file. The first is the tied embedding.
func rewritten(t *testing.T, name string, edit func([]weights.Item) []weights.Item) Options {
	opts := fixture(name)
	tr := start(t, opts)
	folder := tr.facts.model.Export()
	folder.Tensors["model.safetensors"] = edit(folder.Tensors["model.safetensors"])
	opts.Model = t.TempDir()
	_, err := folder.Write(tr.device, opts.Model)
	check(t, err)
	return opts
}

func named(name string, item weights.Item) weights.Item {
	item.Name = name
	return item
}

func TestSpareTensors(t *testing.T) {
	type items = []weights.Item
	for notice, edit := range map[string]func(items) items{
		"": func(all items) items {
			return append(all, named("lm_head.weight", all[0]), named("h.0.attn.bias", all[1]), named("h.0.attn.masked_bias", all[1]))
		},
		`no use for 1 of its tensors, such as "score.weight"`: func(all items) items {
			return append(all[1:], named("lm_head.weight", all[0]), named("score.weight", all[1]))
		},
	} {
		opts, got := rewritten(t, "gpt2", edit), ""
		opts.Notice = func(text string) { got += text }
		matchesReference(t, start(t, opts), fixture("gpt2").Model, batches(t)[0])
		if notice == "" && strings.Contains(got, "no use") || !strings.Contains(got, notice) {
			t.Errorf("noticed %q, want %q", got, notice)
		}
	}
}

func TestBrokenWeightsAreRefused(t *testing.T) {
	type items = []weights.Item
	for want, edit := range map[string]func(items) items{
		`"transformer.ln_f.bias" is missing`: func(all items) items { return all[:len(all)-1] },
		"has the shape [48 32]":              func(all items) items { return append(all[1:], named(all[0].Name, all[1])) },
		"not quantized":                      func(all items) items { all[4].DType = torch.Uint8; return all },
		"tie_word_embeddings":                func(all items) items { return append(all, named("lm_head.weight", all[1])) },
	} {
		_, err := New(t.Context(), rewritten(t, "gpt2", edit))
		wantError(t, err, want)
	}
	source := content(t, fixture("gpt2").Model)
	for _, c := range []struct{ file, content, want string }{
		{"weights.gguf", "", "has no weights"},
		{"model.safetensors", string(source["model.safetensors"][:9000]), "cut short"},
		{"pytorch_model.bin", "junk", "pytorch_model.bin"},
		{"model.safetensors.index.json", `{"weight_map":{"a":"../x.safetensors"}}`, "outside the model's folder"},
		{"model.safetensors.index.json", `{"weight_map":{"a":"/x.safetensors"}}`, "outside the model's folder"},
		{"model.safetensors.index.json", `{"weight_map":{"a":"x.safetensors"}}`, "x.safetensors: no such file"},
		{"model.safetensors.index.json", `{"weight_map":{"a":"."}}`, "not a regular file"},
		{"model.safetensors.index.json", `{}`, "names no shards"},
	} {
		opts := fixture("")
		opts.Model = configFolder(t, string(source["config.json"]))
		check(t, os.WriteFile(filepath.Join(opts.Model, c.file), []byte(c.content), 0o600))
		_, err := New(t.Context(), opts)
		wantError(t, err, c.want)
	}
}

func TestLoadingCanBeCancelled(t *testing.T) {
	start(t, fixture("gpt2"))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := New(ctx, fixture("gpt2")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestLoadingHoldsOneCopy(t *testing.T) {
	opts := fixture("")
	opts.Model = randomModel(t, `{"model_type":"llama","vocab_size":256,"hidden_size":128,"intermediate_size":256,"num_hidden_layers":6,"dtype":"bfloat16"}`)
	probe := start(t, fixture("gpt2"))
	before := deviceMemory(t, probe).Allocated
	tr := start(t, opts)
	if peak, own := deviceMemory(t, probe).Peak-before, 4*tr.Facts().Parameters; peak > own*11/10 {
		t.Errorf("loading %d bytes took %d", own, peak)
	}
}

func moments(values []float32) (mean, deviation float64) {
	for _, v := range values {
		mean += float64(v) / float64(len(values))
	}
	for _, v := range values {
		deviation += math.Pow(float64(v)-mean, 2) / float64(len(values))
	}
	return mean, math.Sqrt(deviation)
}

func TestFreshWeightsFollowTransformers(t *testing.T) {
	eachArchitecture(t, func(t *testing.T, opts Options, want expected) {
		opts.Random = true
		got := trained(t, start(t, opts))
		for name, want := range want.Fresh {
			mean, deviation := moments(got[name])
			zeros := 0.0
			for _, v := range got[name] {
				if v == 0 {
					zeros++
				}
			}
			// Four standard errors of the difference between two samples.
			slack := 4*want[1]*math.Sqrt(2/float64(len(got[name]))) + 1e-9
			if !(math.Abs(mean-want[0]) <= slack && math.Abs(deviation-want[1]) <= slack) || zeros != want[2] {
				t.Errorf("%s: mean %.4f, deviation %.4f, %v zeros; want %.4f", name, mean, deviation, zeros, want)
			}
		}
		same := trained(t, start(t, opts))
		opts.Seed++
		if len(want.Fresh) != len(got) || !reflect.DeepEqual(got, same) || reflect.DeepEqual(got, trained(t, start(t, opts))) {
			t.Error("the weights are not a function of the seed")
		}
	})
}

func TestGemmaConfigThatSaysGELU(t *testing.T) {
	opts, notice := fixture("gemma"), ""
	source := opts.Model
	opts.Model, opts.Notice = t.TempDir(), func(text string) { notice += text }
	for name, data := range content(t, source) {
		check(t, os.WriteFile(filepath.Join(opts.Model, name), bytes.Replace(data, []byte("gelu_pytorch_tanh"), []byte("gelu"), 1), 0o600))
	}
	matchesReference(t, start(t, opts), source, batches(t)[0])
	if !strings.Contains(notice, "tanh form") {
		t.Errorf("noticed %q", notice)
	}
}

func TestInspectNamesTheKey(t *testing.T) {
	adapter := filepath.Join(fixtures, "adapters", "llama")
	for want, opts := range map[string]Options{
		"step.objective: mlm needs an encoder": {Objective: "mlm"},
		`did you mean "causal"`:                {Objective: "casual"},
		"step.device":                          {Device: "gpu"},
		`did you mean "bf16"`:                  {Precision: "bfp16"},
		"step.micro_batch":                     {MicroBatch: -1},
		"step.optimizer.type":                  {Optimizer: optim.Config{Type: "sgd"}},
		"lower pack.length":                    {RowLength: 49},
		"step.init":                            {Random: true, LoRA: &LoRA{}},
		"step.lora.dropout":                    {LoRA: &LoRA{Dropout: 1}},
		`did you mean "q_proj"`:                {LoRA: &LoRA{Targets: []string{"q_prj"}}},
		`no linear layer "proj"`:               {LoRA: &LoRA{Targets: []string{"proj"}}},
		"step.lora.merge":                      {LoRA: &LoRA{Targets: []string{"lm_head"}, Merge: true}},
		"trained token rows":                   {LoRA: &LoRA{Targets: []string{"lm_head"}}, Vocab: 70},
		"outside the model's":                  {LoRA: &LoRA{}, NewTokens: []int32{64}},
		"step.lora.rank: 8 differs":            {LoRA: &LoRA{Rank: 8}, Adapter: adapter},
		"step.lora.targets: [q_proj]":          {LoRA: &LoRA{Targets: []string{"q_proj"}}, Adapter: adapter},
		"add step.lora":                        {Quantize: &Quantize{Type: "int8"}},
		"step.quantize.type":                   {LoRA: &LoRA{}, Quantize: &Quantize{Type: "int4"}},
		"step.quantize.skip":                   {LoRA: &LoRA{}, Quantize: &Quantize{Type: "int8", Skip: []string{"fc1"}}},
		"step.quantize.threshold":              {LoRA: &LoRA{}, Quantize: &Quantize{Type: "bf16", Threshold: 3}},
	} {
		opts.Model = fixture("llama").Model
		_, err := Inspect(opts)
		wantError(t, err, want)
	}
	_, err := Inspect(Options{Model: fixture("llama").Model, Adapter: adapter, LoRA: &LoRA{Rank: 4, Alpha: 12, Targets: []string{"all-linear"}}})
	check(t, err)
}

func TestInspectNeedsOnlyTheConfig(t *testing.T) {
	// The counts are transformers' and peft's for the real models.
	for shape, want := range map[string][2]int64{
		"opt-125m": {125239296, 589824}, "distilgpt2": {81912576, 294912}, "smollm2-135m": {134515008, 921600},
		"bert-base": {109514298, 589824}, "roberta-base": {124697433, 589824},
	} {
		f, err := Inspect(Options{Model: configFolder(t, shapes[shape]), LoRA: &LoRA{Rank: 16}})
		check(t, err)
		if got := [2]int64{f.Parameters - f.Trainable, f.Trainable}; got != want {
			t.Errorf("%s: %v, want %v", shape, got, want)
		}
	}
}

func TestAutomaticMicroBatch(t *testing.T) {
	f, err := Inspect(Options{Model: configFolder(t, shapes["opt-125m"]), Device: "cpu", Precision: "fp32"})
	check(t, err)
	f.info.TotalMemory = 1 << 40
	for rows, want := range map[int]int{1: 1, 4: 4, 5: 3, 256: 4} {
		if got := f.Estimate(512, rows).MicroBatch; got != want {
			t.Errorf("%d rows: %d a pass, want %d", rows, got, want)
		}
	}
	roomy := f.Estimate(512, 256)
	f.info.TotalMemory = roomy.Peak * 3 / 2
	if tight := f.Estimate(512, 256); tight.MicroBatch >= roomy.MicroBatch || tight.Peak >= roomy.Peak {
		t.Errorf("%+v with little memory, and %+v with much", tight, roomy)
	}
}
