package cmd

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/flow/flow/internal/checkpoint"
	"github.com/flow/flow/internal/fixture"
	"github.com/flow/flow/internal/repro"
)

var encoderSets = []string{
	"step.init=random", "stages.pair={in: parse, length: 48}", "tokenize.in=pair", "batch.by_file=true",
	"stages.mask={in: batch, whole_word: true}", "step.in=mask",
	"stages.valid_mask={use: mask, in: valid_batch}", "eval.data=valid_mask",
	`stages.probe={in: eval, lines: ["the cat [MASK] the stone"], every: 10}`, "checkpoint.in=probe",
}

// The runs span several epochs, with dropout on, and are stopped in different ones.
func TestInterruptedRunsEndIdentical(t *testing.T) {
	sampled := []string{"stages.sample={in: eval, prompts: [The], every: 10, max_tokens: 4}", "checkpoint.in=sample"}
	for name, c := range map[string]struct {
		model string
		sets  []string
	}{
		"full":    {"gpt2", sampled},
		"lora":    {"gpt2", []string{"step.lora={dropout: 0.1}", "step.precision=fp16", "step.optimizer.type=adamw8bit", "step.micro_batch=3"}},
		"encoder": {"bert", encoderSets},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, c.model)
			sets := append([]string{"step.steps=80", "checkpoint.every=3", "eval.every=10"}, c.sets...)
			p.run("whole", sets...)

			p.startUntil(8, "cut", sets...).stop(os.Kill)
			for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
				r := p.startUntil(20+20*i, "cut", sets...)
				if got := r.stop(signal); got != 128+int(signal) {
					t.Fatalf("%v: exit status %d\n%s", signal, got, &r.out)
				}
				steps, _ := logged[float64](p, "cut", "loss")
				p.has(r.out.String(), fmt.Sprintf("Saved cut/checkpoints/step-%d.", len(steps)))
			}
			p.startUntil(60, "cut", sets...).stop(os.Kill)
			p.has(p.run("cut", sets...), "resuming from")
			p.same("whole", "cut")

			if _, losses := logged[float64](p, "whole", "eval/loss"); losses[len(losses)-1] >= losses[0] {
				t.Errorf("the validation loss did not fall: %v", losses)
			}
		})
	}
}

func TestSamplingLeavesTrainingAlone(t *testing.T) {
	p := newProject(t, "gpt2")
	p.run("plain")
	p.run("sampled", "stages.sample={in: eval, prompts: [The], every: 1, max_tokens: 4}", "checkpoint.in=sample")
	if !slices.Equal(p.read("plain/model/model.safetensors"), p.read("sampled/model/model.safetensors")) {
		t.Error("sampling changed the weights")
	}
	p.run("seeded", "seed=1")
	result, err := repro.Compare(p.path("plain"), p.path("seeded"))
	if p.check(err); result.Identical {
		t.Error("another seed gave the same run")
	}
}

func TestResumeKeepsItsDataAndSurvivesDamage(t *testing.T) {
	t.Parallel()
	p := newProject(t, "gpt2")
	sets := []string{"step.steps=60", "checkpoint.every=5", "eval.every=20"}
	p.run("whole", sets...)
	r := p.startUntil(11, "cut", sets...)
	p.check(r.Process.Signal(syscall.SIGSTOP))
	out, err := p.command("cut", sets...).CombinedOutput()
	if p.has(string(out), "another flow is running in cut"); err == nil {
		t.Error("a second run in the folder was let in")
	}
	p.check(r.Process.Signal(syscall.SIGTERM))
	r.stop(syscall.SIGCONT)

	steps := checkpoint.Steps(p.path("cut"))
	newest := checkpoint.Path(p.path("cut"), steps[len(steps)-1]) + "/model.safetensors"
	weights := p.read(newest)
	weights[len(weights)/2] ^= 1
	p.write(newest, string(weights))
	p.write("data/a.jsonl", fixture.JSONL("Other data."))

	p.has(p.run("cut", sets...), "damaged", "data/a.jsonl")
	p.same("whole", "cut")
}
