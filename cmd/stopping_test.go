package cmd

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/flow/flow/internal/fixture"
)

// Validation text unlike the training text gets worse as the model learns.
var foreignValidation = []string{
	"stages.other={use: fetch, paths: other.jsonl}", "stages.other_parse={use: parse, in: other}",
	"stages.other_tokens={use: tokenize, in: other_parse}", "stages.other_pack={use: pack, in: other_tokens, length: 64}",
	"stages.other_cache={use: cache, in: other_pack}", "stages.other_batch={use: batch, in: other_cache, size: 4}",
	"stages.judge={use: eval, in: eval, data: other_batch, every: 2, patience: 3}", "checkpoint.in=judge",
}

func TestPatienceKeepsTheBestCheckpoint(t *testing.T) {
	t.Parallel()
	p := newProject(t, "gpt2")
	p.write("other.jsonl", fixture.JSONL(strings.Repeat("The 0123456789 #$%&*+ QXZ ", 6)))
	out := p.run("run", append(foreignValidation, "step.steps=300", "checkpoint.keep=1")...)
	steps, losses := logged[float64](p, "run", "judge/loss")
	best := slices.Index(losses, slices.Min(losses))
	if len(losses)-1-best != 3 {
		t.Fatalf("the run did not end 3 evaluations after the lowest: %v", losses)
	}
	p.has(out, "ended early", "the best checkpoint by the loss of judge", fmt.Sprintf("step %d.", steps[best]))
	if !slices.Equal(p.read("run/model/model.safetensors"), p.read(fmt.Sprintf("run/checkpoints/step-%d/model.safetensors", steps[best]))) {
		t.Error("model/ is not the best checkpoint")
	}
	if ordinary, _ := logged[float64](p, "run", "eval/loss"); ordinary[len(ordinary)-1] != steps[len(steps)-1] {
		t.Errorf("the other eval ran at %v, and not at the end", ordinary)
	}
}

func TestPatienceOnTrainingLoss(t *testing.T) {
	t.Parallel()
	p := newProject(t, "gpt2")
	// With no learning the epochs' losses differ only by dropout, so a plateau soon comes.
	out := p.run("run", "step.steps=null", "step.epochs=40", "step.patience=2", "step.optimizer.lr=1e-12", "step.schedule=null",
		"batch.size=64", "eval.every=never", "checkpoint.every=never")
	_, losses := logged[float64](p, "run", "epoch_loss")
	if len(losses)-1-slices.Index(losses, slices.Min(losses)) != 2 {
		t.Errorf("the run did not end 2 epochs after the lowest: %v", losses)
	}
	p.has(out, "no lower training loss in 2 epochs")
}

func TestEveryForm(t *testing.T) {
	t.Parallel()
	p := newProject(t, "gpt2")
	// Files of 10 and 6 rows make an epoch of 8 steps.
	p.write("data/a.jsonl", fixture.JSONL(fixture.Texts(10, 1)...))
	p.write("data/b.jsonl", fixture.JSONL(fixture.Texts(6, 2)...))
	sets := []string{"split=null", "pack={in: tokenize, length: 16, mode: single}", "valid_pack.in=tokenize",
		"batch.size=2", "batch.by_file=true", "step.steps=null", "step.epochs=1.25"}
	want := map[string][]int{
		"3": {0, 3, 6, 9, 10}, "0.5 epoch": {0, 4, 8, 10}, "file": {0, 5, 8, 10}, "never": {0, 10},
		"30m": {0, 10}, "1ns": {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10},
	}
	name := func(every string) string { return "every_" + strings.NewReplacer(".", "", " ", "").Replace(every) }
	for every := range want {
		sets = append(sets, fmt.Sprintf("stages.%s={use: eval, in: step, data: valid_batch, batches: 1, every: %s}", name(every), every))
	}
	p.run("run", sets...)
	for every, steps := range want {
		if got, _ := logged[float64](p, "run", name(every)+"/loss"); !slices.Equal(got, steps) {
			t.Errorf("every: %s ran at %v, want %v", every, got, steps)
		}
	}
}
