package model

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/flow/flow/internal/torch"
)

func fromConfig(t testing.TB, text string, overrides map[string]any) (*Model, error) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return New(dir, Options{Config: overrides})
}

func mustBuild(t testing.TB, text string, overrides map[string]any) *Model {
	t.Helper()
	m, err := fromConfig(t, text, overrides)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

var badConfigs = map[string]string{
	`{"model_type":"mamba"}`:                                                        `the architecture "mamba" is not supported`,
	`{"model_type":"bert","is_decoder":true}`:                                       "is_decoder",
	`{"model_type":"bert","is_causal":true}`:                                        "is_causal",
	`{"model_type":"bert","position_embedding_type":"relative_key"}`:                `"relative_key" is not supported`,
	`{"model_type":"bert","type_vocab_size":0}`:                                     "type_vocab_size",
	`{"model_type":"roberta","pad_token_id":null}`:                                  "the positions start after it",
	`{"model_type":"xlm-roberta","max_position_embeddings":2}`:                      "the positions start after it",
	`{"model_type":"gemma2"}`:                                                       `"gemma2" is not supported`,
	`{}`:                                                                            "model_type",
	`null`:                                                                          "not an object",
	`{"model_type":`:                                                                "not the JSON expected",
	`{"model_type":"gpt2","n_layer":1e12}`:                                          "n_layer: 1e12 must be a whole number from 1 to 1024",
	`{"model_type":"gpt2","n_head":0}`:                                              "n_head",
	`{"model_type":"gpt2","n_head":7}`:                                              "7 must divide n_embd (768)",
	`{"model_type":"gpt2","n_embd":"768"}`:                                          "n_embd",
	`{"model_type":"gpt2","attn_pdrop":1}`:                                          "attn_pdrop",
	`{"model_type":"gpt2","add_cross_attention":true}`:                              "add_cross_attention",
	`{"model_type":"gpt2","pruned_heads":{"0":[1]}}`:                                "pruned_heads",
	`{"model_type":"gpt2","torch_dtype":"int8"}`:                                    "dtype",
	`{"model_type":"opt","layerdrop":0.1}`:                                          "layerdrop",
	`{"model_type":"opt","vocab_size":-5}`:                                          "vocab_size",
	`{"model_type":"opt","activation_function":"mish"}`:                             `"mish" is not supported`,
	`{"model_type":"llama","pad_token_id":32000}`:                                   "pad_token_id",
	`{"model_type":"llama","eos_token_id":["a"]}`:                                   "eos_token_id",
	`{"model_type":"llama","num_key_value_heads":5}`:                                "num_key_value_heads",
	`{"model_type":"llama","head_dim":7}`:                                           "even width",
	`{"model_type":"llama","is_causal":false}`:                                      "is_causal",
	`{"model_type":"llama","partial_rotary_factor":0.5}`:                            "partial_rotary_factor",
	`{"model_type":"llama","quantization_config":{"bits":4}}`:                       "quantization_config",
	`{"model_type":"llama","rope_scaling":{"type":"spiral"}}`:                       `"spiral" is not supported`,
	`{"model_type":"llama","rope_parameters":{"rope_type":"longrope"}}`:             `"longrope" is not supported`,
	`{"model_type":"llama","rope_scaling":{"rope_type":"linear"}}`:                  "factor: missing",
	`{"model_type":"llama","rope_parameters":{"full_attention":{"rope_theta":5}}}`:  "for each kind of layer",
	`{"model_type":"gemma","use_bidirectional_attention":true}`:                     "use_bidirectional_attention",
	`{"model_type":"gemma","hidden_activation":"relu"}`:                             "hidden_activation",
	`{"model_type":"mistral","layer_types":["full_attention"]}`:                     "layer_types",
	`{"model_type":"qwen3","num_hidden_layers":1,"layer_types":["linear"]}`:         "layer_types",
	`{"model_type":"qwen2","num_hidden_layers":2,"layer_types":["full_attention"]}`: "lists 1 layers",
}

func TestBadConfigsAreRefusedByName(t *testing.T) {
	for text, want := range badConfigs {
		if _, err := fromConfig(t, text, nil); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "config.json") {
			t.Errorf("%s: got %v, want the file and %q", text, err, want)
		}
	}
}

func TestOverrides(t *testing.T) {
	_, err := fromConfig(t, `{"model_type":"llama","unused":1}`, map[string]any{
		"hiden_size": 8, "unused": 2, "attention_dropout": 2, "rope_scaling": map[string]any{"type": "linear", "factor": 2, "fator": 1},
	})
	for _, want := range []string{
		`step.config: llama has no key "hiden_size"; did you mean "hidden_size"?`, `no key "unused"`, "step.config.attention_dropout: 2 must be", "fator: unknown key",
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	m := mustBuild(t, `{"model_type":"gpt2","n_layer":6}`, map[string]any{"num_hidden_layers": uint64(2), "eos_token_id": []any{3, 4}, "bos_token_id": nil})
	if len(m.Stages) != 3 || !slices.Equal(m.EOS, []int32{3, 4}) || m.BOS != -1 {
		t.Errorf("%v, EOS %v, BOS %v", m, m.EOS, m.BOS)
	}
	mustBuild(t, `{"model_type":"qwen2","num_hidden_layers":1,"layer_types":["full_attention"]}`, map[string]any{"num_hidden_layers": 3})
}

func TestBothSpellingsAreReadAndWritten(t *testing.T) {
	const (
		older = `{"model_type":"llama","torch_dtype":"float16","rope_theta":500,"rope_scaling":{"type":"linear","factor":2.0}}`
		newer = `{"model_type":"llama","dtype":"float16","rope_parameters":{"rope_theta":500.0,"rope_type":"linear","factor":2}}`
		both  = `{"dtype":"float16","model_type":"llama","rope_parameters":{"factor":2.0,"rope_theta":500.0,"rope_type":"linear"},` +
			`"rope_scaling":{"factor":2.0,"rope_type":"linear"},"rope_theta":500.0,"torch_dtype":"float16"}`
	)
	want := mustBuild(t, both, nil).rope
	for _, m := range []*Model{
		mustBuild(t, older, nil), mustBuild(t, newer, nil), mustBuild(t, both, nil),
		mustBuild(t, strings.ReplaceAll(both, "500.0", "9"), map[string]any{"rope_theta": 500}),
	} {
		if got := show(m.config.saved("float16")); got != both || m.DType != torch.Float16 || !reflect.DeepEqual(m.rope, want) {
			t.Errorf("%v, written as %s", m.DType, got)
		}
	}
}

func TestRopeScalingsFollowTransformers(t *testing.T) {
	var cases []struct {
		Rope  json.RawMessage
		Rates []float64
		Scale float64
	}
	if err := readJSON("testdata/ropes.json", &cases); err != nil || len(cases) == 0 {
		t.Fatal(err)
	}
	for _, c := range cases {
		r := mustBuild(t, `{"model_type":"llama","max_position_embeddings":16384,"rope_parameters":`+string(c.Rope)+`}`, nil).rope
		near := func(got float32, want float64) bool { return math.Abs(float64(got)/want-1) < 1e-6 }
		if !slices.EqualFunc(r.rates, c.Rates, near) || math.Abs(r.scale-c.Scale) > 1e-12 {
			t.Errorf("%s: rates %v and scale %v, want %v and %v", c.Rope, r.rates, r.scale, c.Rates, c.Scale)
		}
	}
}

func FuzzConfig(f *testing.F) {
	for text := range badConfigs {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m, err := fromConfig(t, text, nil)
		if err != nil {
			return
		}
		for _, w := range m.Weights {
			if w.Len() <= 0 {
				t.Fatalf("%s has the shape %v", w.Name, w.Shape)
			}
		}
		again := mustBuild(t, show(m.config.saved("float32")), nil)
		if again.String() != m.String() || !reflect.DeepEqual(again.rope, m.rope) {
			t.Fatalf("%v was saved as %v", m, again)
		}
	})
}
