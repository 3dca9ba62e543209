package train

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/flow/flow/internal/model"
	"github.com/flow/flow/internal/torch"
)

// Generate continues a prompt, and calls each with every new token; each must not call the Trainer. It
// draws from a generator of its own, so training goes on as if it had not run. It stops when ctx ends.
func (t *Trainer) Generate(ctx context.Context, prompt []int32, opts GenerateOptions, each func(id int32)) error {
	f := t.facts
	if f.Encoder {
		return fmt.Errorf("step.model: %s is an encoder, which fills in blanks and cannot continue text", f.Architecture)
	}
	if err := errors.Join(opts.Check(), f.checkIDs(prompt)); err != nil {
		return err
	}
	if len(prompt) == 0 {
		return errors.New("the prompt has no tokens; give it some text")
	}
	if len(prompt) >= f.Positions {
		return fmt.Errorf("a prompt of %d tokens leaves no room in the model's %d positions; shorten it", len(prompt), f.Positions)
	}
	in := model.Input{Compute: f.compute(), Cache: &model.Cache{}}
	if !f.opts.Frozen && !f.opts.adapts() {
		in.Compute = torch.Float32 // for one token, rounding the weights costs more than multiplying them
	}
	in.IDs = widen(nil, prompt)
	random := rand.New(rand.NewPCG(opts.Seed, 0))

	t.mu.Lock()
	defer t.mu.Unlock()
	defer in.Cache.Free()
	for n := range min(opts.MaxTokens, f.Positions-len(prompt)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		var logits []float32
		in.Lengths = []int{len(in.IDs)}
		err := t.run(func(s *torch.Scope) error {
			p := f.model.Begin(s, in)
			last := s.Narrow(f.model.Forward(s, p), 0, len(in.IDs)-1, 1)
			logits = s.Floats(f.model.Logits(s, p, last))
			return nil
		})
		if err != nil {
			return err
		}
		from, err := opts.candidates(logits, n)
		if err != nil {
			return err
		}
		id := draw(from, random)
		if slices.Contains(opts.Stop, id) {
			break
		}
		each(id)
		in.IDs = []int64{int64(id)}
	}
	return nil
}
