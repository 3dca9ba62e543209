//go:build reference

package cmd

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/flow/flow/internal/fixture"
)

var python = cmp.Or(os.Getenv("FLOW_TEST_PYTHON"), "python3")

// reference returns a function that calls one of testdata/reference.py's.
func (p *project) reference() func(t *testing.T, answer any, call ...string) {
	c := p.program(python, "-B", filepath.Join(fixture.Checkout, "cmd/testdata/reference.py"))
	var log bytes.Buffer
	c.Stderr = &log
	in, err := c.StdinPipe()
	p.check(err)
	out, err := c.StdoutPipe()
	p.check(err)
	p.check(c.Start())
	p.Cleanup(func() { _ = c.Wait() })
	answers := json.NewDecoder(out)
	return func(t *testing.T, answer any, call ...string) {
		t.Helper()
		_ = json.NewEncoder(in).Encode(call)
		if err := answers.Decode(answer); err != nil {
			_ = c.Wait()
			t.Fatalf("%q: %v\n%s", call, err, &log)
		}
	}
}

// recipe makes one of the shipped graphs the project's.
func (p *project) recipe(t *testing.T, name string) *project {
	p.write("g.yaml", string(p.read(filepath.Join(fixture.Checkout, "graphs", name+".yaml"))))
	return &project{t, p.dir}
}

// Each shipped graph is made small with --set alone. The real OPT and Gemma need a login or are too
// large, so those recipes, and the encoders', run on small models that transformers wrote.
func TestRecipes(t *testing.T) {
	all := newProject(t, "gpt2")
	all.write("data/a.jsonl", fixture.JSONL(fixture.Texts(300, 1)...))
	ask := all.reference()
	ask(t, new(any), "make", fixture.Tokenizer(""))

	// agrees runs a graph, and checks that its last validation loss is transformers' on model/.
	agrees := func(p *project, dir string, within float64, sets ...string) {
		p.Helper()
		p.run(dir, append(sets, "valid_cache.dir="+dir+"-rows")...)
		_, losses := logged[float64](p, dir, "eval/loss")
		var want float64
		ask(p.T, &want, "loss", dir+"/model", dir+"-rows")
		if got := losses[len(losses)-1]; !(math.Abs(got-want) <= within) || got >= losses[0] {
			p.Errorf("%s: the validation loss went %v, and transformers gives %v", dir, losses, want)
		}
	}
	// fp16 keeps about three digits.
	const exact, rounded = 1e-4, 5e-3

	t.Run("opt-finetune", func(t *testing.T) {
		p := all.recipe(t, "opt-finetune")
		server := httptest.NewServer(http.FileServer(http.Dir(p.path("data"))))
		defer server.Close()
		small := []string{"model=opt", "data=[absent.jsonl, " + server.URL + "/a.jsonl]", "length=64", "batch.size=8", "step.micro_batch=2", "step.epochs=0.15"}
		agrees(p, "opt-adamw", rounded, small...)
		agrees(p, "opt-adafactor", rounded, append(small, "step.optimizer={type: adafactor, lr: 5e-4, weight_decay: 0.01}", "step.schedule={type: constant}")...)
		agrees(p, "opt-8bit", rounded, append(small, "step.optimizer.type=adamw8bit")...)
		agrees(p, "opt-lora", rounded, append(small, "step.lora={rank: 16, alpha: 32, dropout: 0.2, targets: [q_proj, v_proj]}", "step.quantize={type: int8, threshold: 3.0}")...)
		if steps, _ := logged[[]string](p, "opt-adamw", "sample/texts"); !slices.Equal(steps[:2], []int{0, 5}) {
			t.Errorf("samples at the steps %v", steps)
		}
	})

	t.Run("gemma-continue", func(t *testing.T) {
		p := all.recipe(t, "gemma-continue")
		for i, folder := range []string{"news", "books", "held-out"} {
			p.write(folder+"/a.txt", strings.Join(fixture.Texts(10, uint64(i)), "\n"))
		}
		small := []string{"model=gemma", "data=[news, books]", "valid=held-out", "length=64", "batch.size=3", "step.steps=4", "step.precision=fp32"}
		agrees(p, "gemma-run", exact, append(small, "step.recompute=true", "eval.every=2")...)
		repro := p.command("", small...)
		repro.Args = append(slices.Delete(repro.Args, 3, 5), "--check-repro")
		p.has(p.output(repro), "identical")
		eval := p.command("gemma-run", small...)
		eval.Args[1] = "eval"
		_, losses := logged[float64](p, "gemma-run", "eval/loss")
		p.has(p.output(eval), fmt.Sprintf("eval: loss %.5g,", losses[len(losses)-1]))
	})

	t.Run("chat-lora", func(t *testing.T) {
		p := all.recipe(t, "chat-lora")
		var chats strings.Builder
		for i := range 60 {
			fmt.Fprintf(&chats, `{"messages": [{"role": "user", "content": "Count on from %d."}, {"role": "assistant", "content": "Arr, %d!"}]}`+"\n", i, i+1)
		}
		p.write("chats/a.jsonl", chats.String())
		agrees(p, "chat", exact, "length=64", "batch.size=1", "step.epochs=null", "step.steps=3", "step.precision=fp32", "sample.max_tokens=4", "eval.every=3")
	})

	t.Run("bert-domain", func(t *testing.T) {
		p := all.recipe(t, "bert-domain")
		const line = "the river [MASK] seven apples."
		p.write("data/probes.txt", line+"\n")
		small := []string{"model=bert", "batch.size=8", "step.epochs=0.5", "step.optimizer.lr=1e-3", "step.precision=fp32", "split.parts={train: 0.8, valid: 0.2}"}
		p.has(p.run("bert-pairs", small...), "next-sentence accuracy")
		p.write("data/text.txt", "b.jsonl\n")
		p.run("bert-text", append(small, "shards=data/text.txt", "field=null", "columns=null", "second=null", "label=null")...)

		type prediction struct {
			ID          int
			Token       string
			Probability float64
		}
		_, probes := logged[[]struct{ Blanks [][]prediction }](p, "bert-pairs", "probe/predictions")
		var want []struct {
			ID    int    `json:"token"`
			Token string `json:"token_str"`
			Score float64
		}
		ask(t, &want, "fill", "bert-pairs/model", line)
		got := probes[len(probes)-1][0].Blanks[0]
		for i, w := range want {
			if got[i].ID != w.ID || got[i].Token != w.Token || math.Abs(got[i].Probability/w.Score-1) > exact {
				t.Errorf("probe logged %v, and the pipeline gives %v", got, want)
			}
		}
		if _, losses := logged[float64](p, "bert-pairs", "eval/loss"); len(want) != 5 || losses[len(losses)-1] >= losses[0] {
			t.Errorf("%d predictions, and the validation loss went %v", len(want), losses)
		}
	})

	t.Run("roberta-zero", func(t *testing.T) {
		p := all.recipe(t, "roberta-zero")
		for i, shard := range [][2]string{{"train/a", "nvidia"}, {"train/b", "nvidia"}, {"valid/a", "colossalai"}} {
			p.write("data/"+shard[0]+".h5", "")
			p.output(p.program(python, filepath.Join(fixture.Checkout, "formats/hdf5/testdata/make.py"), "data/"+shard[0]+".h5", shard[1], "--seed", fmt.Sprint(i)))
		}
		small := []string{"model=roberta", "length=32", "batch.size=2", "step.epochs=1"}
		agrees(p, "roberta-whole", rounded, small...)
		if steps, _ := logged[float64](p, "roberta-whole", "eval/loss"); !slices.Equal(steps, []int{0, 32, 64}) {
			t.Errorf("evaluations at the steps %v", steps)
		}
		// Killed in the first shard after a checkpoint inside it, and then in the second.
		p.startUntil(12, "roberta-cut", append(small, "checkpoint.every=5")...).stop(os.Kill)
		p.startUntil(40, "roberta-cut", small...).stop(os.Kill)
		p.has(p.run("roberta-cut", small...), "resuming")
		p.same("roberta-whole", "roberta-cut")
	})

	t.Run("quickstart", func(t *testing.T) {
		p := all.recipe(t, "quickstart")
		agrees(p, "quick", exact, "data=data/b.jsonl", "step.steps=2", "step.schedule=null", "batch.size=1", "pack.length=64",
			"step.precision=fp32", "sample.min_tokens=2", "sample.max_tokens=2")
	})

	t.Run("prepare", func(t *testing.T) {
		p := all.recipe(t, "prepare")
		t.Setenv("LIBTORCH", "nowhere")
		p.has(p.run("prepare", "data=data/*.jsonl", "tokenizer=m", "length=64"), "prepared/train", "prepared/valid")
		var loss float64
		if ask(t, &loss, "loss", "m", "prepared/valid"); !(loss > 0) {
			t.Errorf("the loss on the shards is %v", loss)
		}
	})
}

func TestMemoryIsFlatOver2000Steps(t *testing.T) {
	p := newProject(t, "gpt2")
	p.write("data/a.jsonl", fixture.JSONL(fixture.Texts(3000, 1)...))
	p.run("run", "step.steps=2000", "pack.mode=single", "pack.length=200", "batch.size=2", "eval.every=100", "checkpoint.every=100")
	_, memory := logged[float64](p, "run", "host_memory_bytes")
	median := func(from int) float64 { return slices.Sorted(slices.Values(memory[from : from+300]))[150] }
	early, late := median(300), median(1700)
	// A leak of 3 kB a step would exceed this bound.
	if t.Logf("%.1f MB early, %.1f MB late", early/1e6, late/1e6); late > early+4e6 {
		t.Error("memory grew")
	}
}
