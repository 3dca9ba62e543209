package stages

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/checkpoint"
	"github.com/flow/flow/internal/metrics"
	"github.com/flow/flow/internal/train"
	"github.com/flow/flow/pipeline"
)

// Step is sent down the chain of stages after `step`: once before any training, which on a resume
// is at the checkpoint's step, and then after every step. Training waits until it has passed them
// all. The same number can come more than once, so a stage keeps the last that it acted on.
type Step struct {
	// Number counts the steps made.
	Number int
	// Final marks the last event of a run that is complete.
	Final bool

	// interrupted marks the last event of a run that must save and end now.
	interrupted bool
	run         *training
}

// Lockstep makes the step wait for the stages after it.
func (Step) Lockstep() {}

// PortName words the type for messages about ports.
func (Step) PortName() string { return "step events (from step or a stage after it)" }

// course is the Info of step events: what the stages after the step can know when they plan.
type course struct {
	// data describes the training batches. It has no tokenizer if the step only evaluates.
	data   Info
	byFile bool
	model  *modelPlan
	// judges are the stages upstream that score the model, nearest last. patient is the last of
	// them that can end the run.
	judges  []string
	patient string
}

func courseOf(in pipeline.In[Step]) course {
	c, _ := in.Info().(course)
	return c
}

// tokenizer returns that of the training data, or else the model's own.
func (c course) tokenizer(ctx context.Context, p *pipeline.Plan) (*tokenizer.Tokenizer, error) {
	if c.data.Tokenizer != nil {
		return c.data.Tokenizer, nil
	}
	tok, err := c.model.source.Tokenizer(ctx)
	if tok == nil && err == nil {
		err = p.Errorf("", "%s has no tokenizer to read this stage's texts with", c.model.name)
	}
	return tok, err
}

// training is the state that the step shares with the stages after it. Only the stage that holds
// the current event touches it, so it needs no lock.
type training struct {
	trainer  *train.Trainer
	batches  Batches
	log      *metrics.Log
	stopping <-chan struct{}
	state    checkpoint.State
	// resumed says that the run's own checkpoint exists at the step that it started from.
	resumed bool
	// kept points to each stage's live state.
	kept map[string]any
	// scores has the losses that judges gave at the current step.
	scores map[string]float64
	// after is work for when the current event has passed every stage.
	after []func() error
	// drain, if set, waits for work that uses the trainer in the background.
	drain func() error
}

// close lets a checkpoint that is being written finish, however the run ended.
func (t *training) close() (err error) {
	if t.drain != nil {
		err = t.drain()
	}
	return errors.Join(err, t.log.Close(), t.trainer.Close())
}

// halted reports whether the user has asked for a stop, so that optional work should wait for the
// resume.
func (t *training) halted() bool {
	select {
	case <-t.stopping:
		return true
	default:
		return false
	}
}

// keep makes the value that state points to a part of every checkpoint. The first call fills it
// from the checkpoint that the run resumed from.
func (t *training) keep(env *pipeline.Env, state any) error {
	if t.kept[env.Name()] != nil {
		return nil
	}
	t.kept[env.Name()] = state
	if saved := t.state.Stages[env.Name()]; saved != nil {
		return json.Unmarshal(saved, state)
	}
	return nil
}

// position returns the state to save, which later steps leave alone.
func (t *training) position() (state checkpoint.State, err error) {
	state = t.state
	state.MetricsBytes, state.Stages = t.log.Size(), map[string]json.RawMessage{}
	maps.Copy(state.Stages, t.state.Stages)
	for name, v := range t.kept {
		if state.Stages[name], err = json.Marshal(v); err != nil {
			return state, fmt.Errorf("the state of %s: %w", name, err)
		}
	}
	return state, nil
}

// record logs a stage's values at the current step, under the stage's name.
func (t *training) record(env *pipeline.Env, values ...metrics.Value) error {
	for i := range values {
		values[i].Name = env.Name() + "/" + values[i].Name
	}
	return t.log.Write(t.state.Step, values)
}

// plateau counts the scores since the lowest.
type plateau struct {
	Lowest *float64 `json:"lowest"`
	Since  int      `json:"since"`
}

// see takes a score, and reports whether it is the lowest yet.
func (p *plateau) see(score float64) bool {
	if p.Lowest != nil && score >= *p.Lowest {
		p.Since++
		return false
	}
	p.Lowest, p.Since = &score, 0
	return true
}

// exhausted reports whether a patience, where 0 is endless, has run out.
func (p *plateau) exhausted(patience int) bool { return patience > 0 && p.Since >= patience }

func trainRows(rows []Row) []train.Row {
	out := make([]train.Row, len(rows))
	for i, r := range rows {
		out[i] = train.Row{IDs: r.IDs, Lengths: r.Lengths, Mask: r.Mask, Segments: r.Segments, Labels: r.Labels, Next: r.Next}
	}
	return out
}
