package stages

import (
	"context"
	"errors"
	"fmt"

	"github.com/flow/flow/internal/checkpoint"
	"github.com/flow/flow/internal/metrics"
	"github.com/flow/flow/internal/sealed"
	"github.com/flow/flow/internal/train"
	"github.com/flow/flow/pipeline"
)

func (s *step) Plan(ctx context.Context, p *pipeline.Plan) (err error) {
	if s.Save && !s.onlyEvaluates() && !p.Feeds("checkpoint") {
		return p.Errorf("", "%s", unsaved)
	}
	c := course{judges: []string{p.Name()}, byFile: true}
	if s.Patience > 0 {
		c.patient = p.Name()
	}
	if s.In.Connected() {
		c.data = InfoOf(s.In)
		c.byFile = c.data.byFile
	}
	if s.model, err = planModel(ctx, p, &s.stepKeys, c.data); err != nil {
		return err
	}
	c.model = s.model
	s.Out.SetInfo(c)
	p.Report("parameters", s.model.facts.Parameters)
	if s.onlyEvaluates() {
		return nil
	}
	if s.From != "" && len(checkpoint.Steps(p.Dir())) == 0 {
		if _, err := checkpoint.Read(s.From); err != nil {
			return p.Errorf("from", "%v; name a folder such as runs/NAME/checkpoints/step-100", err)
		}
	}
	p.Report("trainable_parameters", s.model.facts.Trainable)
	if c.data.batches > 0 {
		p.Report("steps_per_epoch", c.data.batches)
	}
	if c.data.batches > 0 || s.Steps != nil {
		p.Report("steps", s.total(c.data.batches))
	}
	estimate := s.model.facts.Estimate(c.data.RowLength, c.data.batchSize)
	p.Report("precision", estimate.Precision)
	p.Report("micro_batch", estimate.MicroBatch)
	p.Report("estimated_memory_bytes", estimate.Peak)
	if s.Save {
		p.Report("estimated_checkpoint_memory_bytes", estimate.Snapshot)
	}
	return nil
}

// start waits for the data, finds where the run stands, and loads the model in that state.
func (s *step) start(ctx context.Context, env *pipeline.Env) (t *training, err error) {
	t = &training{kept: map[string]any{}, scores: map[string]float64{}}
	opts := s.model.options
	opts.Notice = func(text string) { env.Notice("%s", text) }
	opts.Trace = env.Tracer()
	if !s.onlyEvaluates() {
		if t.batches, err = s.In.Recv(ctx); err != nil {
			return nil, err
		}
		if opts.Resume, err = s.locate(env, t); err != nil {
			return nil, err
		}
	}
	if err := t.keep(env, &s.epoch); err != nil {
		return nil, err
	}
	if !opts.Random && (opts.Resume == "" || opts.LoRA != nil || opts.Adapter != "") {
		if err := s.model.source.FetchWeights(ctx); err != nil {
			return nil, err
		}
	}
	if t.trainer, err = train.New(ctx, opts); err != nil {
		return nil, err
	}
	if env.Dir() != "" {
		if t.log, err = metrics.Open(env.Dir(), t.state.MetricsBytes); err != nil {
			return nil, errors.Join(err, t.trainer.Close())
		}
	}
	d := t.trainer.Describe()
	env.Report("device", d.Device)
	env.Report("precision", d.Precision)
	env.Report("threads", d.Threads)
	env.Report("libtorch", d.Libtorch)
	if !s.onlyEvaluates() {
		env.Report("micro_batch", d.MicroBatch)
		env.Report("steps_per_epoch", t.batches.perEpoch)
		env.Notice("training %s on %s in %s: %d steps, %d an epoch", s.Model, d.Device, d.Precision, s.total(t.batches.perEpoch), t.batches.perEpoch)
	}
	return t, nil
}

// locate sets the run's state, and returns the checkpoint to load, if any.
func (s *step) locate(env *pipeline.Env, t *training) (dir string, err error) {
	total, batches := s.total(t.batches.perEpoch), s.In.Key().Hash()
	if env.Dir() != "" {
		if dir, t.state, err = checkpoint.Latest(env.Dir(), verifyCheckpoint, func(text string) { env.Notice("%s", text) }); err != nil {
			return "", err
		}
	}
	switch {
	case dir != "" && t.state.Batches != batches:
		return "", fmt.Errorf("the data has changed since %s was saved, and the cache that the run started with is gone; "+
			"put the data back as it was, or start a new run with --dir FOLDER --from %[1]s", dir)
	case dir != "":
		t.resumed = true
		env.Notice("resuming from %s", dir)
	case s.From != "":
		other, err := checkpoint.Read(s.From)
		if err != nil {
			return "", err
		}
		dir, t.state = s.From, checkpoint.State{ScheduleSteps: total, Batches: batches}
		if other.Batches == batches {
			t.state.Step, t.state.Tokens = other.Step, other.Tokens
			env.Notice("starting from %s; the batches are the same, so the run goes on after step %d", dir, other.Step)
		} else {
			env.Notice("starting from the weights and optimizer of %s; the batches differ, so the steps count from 0", dir)
		}
	default:
		t.state = checkpoint.State{ScheduleSteps: total, Batches: batches}
	}
	if t.state.Step > total || t.state.Step == total && !t.resumed {
		return "", fmt.Errorf("%s is at step %d already, and the run is to end at step %d; raise step.steps or step.epochs", dir, t.state.Step, total)
	}
	return dir, nil
}

func verifyCheckpoint(dir string) error {
	err := train.Verify(dir)
	if damaged, ok := errors.AsType[*train.DamagedError](err); ok {
		return fmt.Errorf("%s is %w: %s", damaged.Path, sealed.ErrDamaged, damaged.Reason)
	}
	return err
}
