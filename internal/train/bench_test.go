package train

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/flow/flow/internal/optim"
)

// shapes are the configs of real models, less the keys that have their default.
var shapes = map[string]string{
	"opt-125m":     `{"model_type":"opt"}`,
	"distilgpt2":   `{"model_type":"gpt2","n_layer":6}`,
	"bert-base":    `{"model_type":"bert"}`,
	"roberta-base": `{"model_type":"roberta","max_position_embeddings":514,"type_vocab_size":1}`,
	"smollm2-135m": `{"model_type":"llama","vocab_size":49152,"hidden_size":576,"intermediate_size":1536,"num_hidden_layers":30,
		"num_attention_heads":9,"num_key_value_heads":3,"tie_word_embeddings":true,"rope_theta":100000,"dtype":"bfloat16"}`,
}

// variants are the options that change speed and memory.
var variants = map[string]func(*Options){
	"full":      func(*Options) {},
	"recompute": func(o *Options) { o.Recompute = true },
	"adafactor": func(o *Options) { o.Optimizer.Type = optim.Adafactor },
	"adamw8bit": func(o *Options) { o.Optimizer.Type = optim.AdamW8bit },
	"lora":      func(o *Options) { o.LoRA = &LoRA{Rank: 16, Alpha: 32} },
	"lora-all":  func(o *Options) { o.LoRA = &LoRA{Rank: 16, Alpha: 32, Dropout: 0.1, Targets: []string{"all-linear"}} },
	"lora-int8": func(o *Options) { o.LoRA, o.Quantize = &LoRA{Rank: 16, Alpha: 32}, &Quantize{Type: "int8"} },
}

func configFolder(t testing.TB, config string) string {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600))
	return dir
}

// randomModel writes a model with fresh weights.
func randomModel(t testing.TB, config string) string {
	dir := configFolder(t, config)
	tr := start(t, Options{Model: dir, Random: true, Device: "cpu", Threads: 1})
	check(t, tr.Export(dir))
	check(t, tr.Close())
	return dir
}

func randomRows(random *rand.Rand, rows, length, vocab int) []Row {
	all := make([]Row, rows)
	for i := range all {
		for range length {
			all[i].IDs = append(all[i].IDs, random.Int32N(int32(vocab)))
		}
	}
	return all
}

// BenchmarkStep times whole steps of 4 rows of 512 tokens. Choose one by name, as in
//
//	go test ./internal/train -run - -bench 'Step/opt-125m/bf16/full' -benchtime 3x
func BenchmarkStep(b *testing.B) {
	const rows, length = 4, 512
	for shape, config := range shapes {
		for _, precision := range []string{"fp32", "bf16"} {
			for variant, vary := range variants {
				b.Run(shape+"/"+precision+"/"+variant, func(b *testing.B) {
					opts := Options{Precision: precision, Isolate: true, MicroBatch: rows, Optimizer: optim.Config{LR: 1e-4, WeightDecay: 0.01, Clip: 1}}
					if vary(&opts); opts.LoRA != nil {
						opts.Model = randomModel(b, config)
					} else {
						opts.Model, opts.Random = configFolder(b, config), true
					}
					tr := start(b, opts)
					data := [][]Row{randomRows(rand.New(rand.NewPCG(1, 2)), rows, length, tr.Facts().Vocab)}
					steps(b, tr, data, 1, 1)
					for n := 2; b.Loop(); n++ {
						steps(b, tr, data, n, n)
					}
					perSecond := float64(b.N*rows*length) / b.Elapsed().Seconds()
					b.ReportMetric(perSecond, "tokens/s")
					b.ReportMetric(perSecond*tr.Facts().FLOPsPerToken(length)/1e9, "GFLOP/s")
					b.ReportMetric(float64(tr.Memory().HostPeak)/1e6, "peak-MB")
					b.ReportMetric(float64(tr.Facts().Estimate(length, rows).Peak)/1e6, "estimate-MB")
				})
			}
		}
	}
}
