package stages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/flow/flow/internal/metrics"
	"github.com/flow/flow/internal/optim"
	"github.com/flow/flow/internal/train"
	"github.com/flow/flow/pipeline"
)

type step struct {
	In  pipeline.In[Batches] `flow:"optional"`
	Out pipeline.Out[Step]
	stepKeys

	model *modelPlan
	// epoch sums the current epoch's loss, and is kept across a resume.
	epoch struct {
		Loss    float64 `json:"loss"`
		Targets int     `json:"targets"`
		plateau
	}
}

// total returns the number of the run's last step.
func (s *step) total(perEpoch int) int {
	if s.Steps != nil {
		return *s.Steps
	}
	return max(1, int(math.Ceil(cmp.Or(s.Epochs, 1)*float64(perEpoch)-1e-9)))
}

func (s *step) Run(ctx context.Context, env *pipeline.Env) (err error) {
	t, err := s.start(ctx, env)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.close()) }()
	var release func()
	t.stopping, release = env.HoldStop()
	defer release()

	total := s.total(t.batches.perEpoch)
	s.showProgress(env, t, total, "")
	if over, err := s.announce(ctx, env, t, total); over || err != nil {
		return err
	}
	started := time.Now()
	for rows, err := range t.batches.Read(ctx, t.state.Step, total) {
		if err != nil {
			// The weights are sound, so the steps made so far need not be lost.
			return errors.Join(err, s.send(ctx, t, Step{interrupted: true}))
		}
		if err := s.train(env, t, rows, started, total); err != nil {
			return err
		}
		if over, err := s.announce(ctx, env, t, total); over || err != nil {
			return err
		}
		started = time.Now()
	}
	return nil
}

// train makes one step and logs it.
func (s *step) train(env *pipeline.Env, t *training, rows []Row, started time.Time, total int) error {
	n := t.state.Step + 1
	lr := optim.Schedule(s.Schedule).LR(s.Optimizer.LR, n, t.state.ScheduleSteps)
	result, err := t.trainer.Step(n, trainRows(rows), lr)
	if err != nil {
		return err
	}
	seconds := time.Since(started).Seconds()
	t.state.Step, t.state.Tokens = n, t.state.Tokens+int64(result.Tokens)
	clear(t.scores)

	values := append(s.measure(t, rows, result, lr, seconds), s.endEpoch(env, t, result)...)
	env.Report("loss", result.Loss)
	if result.Skipped {
		env.Count("skipped_steps", 1)
	}
	s.showProgress(env, t, total, fmt.Sprintf("loss %.4f, %.0f tokens/s", result.Loss, float64(result.Tokens)/seconds))
	return t.log.Write(n, values)
}

func (s *step) measure(t *training, rows []Row, r train.Result, lr, seconds float64) []metrics.Value {
	var flops float64
	for _, row := range rows {
		lengths := row.Lengths
		if !s.Isolate {
			lengths = []int32{int32(len(row.IDs))}
		}
		for _, n := range lengths {
			flops += float64(n) * s.model.facts.FLOPsPerToken(int(n))
		}
	}
	memory := t.trainer.Memory()
	values := []metrics.Value{
		{Name: "loss", Value: r.Loss}, {Name: "lr", Value: lr}, {Name: "grad_norm", Value: r.GradNorm},
		{Name: "tokens", Value: r.Tokens}, {Name: "tokens_per_s", Value: float32(float64(r.Tokens) / seconds)},
		{Name: "targets", Value: r.Targets}, {Name: "epoch", Value: float32(float64(t.state.Step) / float64(t.batches.perEpoch))},
		{Name: "samples_per_s", Value: float32(float64(len(rows)) / seconds)}, {Name: "tflops_per_s", Value: float32(flops / seconds / 1e12)},
		{Name: "host_memory_bytes", Value: memory.Host},
	}
	if memory.DevicePeak > 0 {
		values = append(values, metrics.Value{Name: "device_memory_bytes", Value: memory.DevicePeak})
	}
	if t.state.Step == 1 {
		values = append(values, metrics.Value{Name: "trainable_parameters", Value: s.model.facts.Trainable})
	}
	if r.LossScale > 0 {
		values = append(values, metrics.Value{Name: "loss_scale", Value: r.LossScale})
	}
	if r.Skipped {
		values = append(values, metrics.Value{Name: "skipped", Value: true})
	}
	return values
}

// endEpoch adds a step to the epoch's mean loss. At the epoch's end that is the step's score.
func (s *step) endEpoch(env *pipeline.Env, t *training, r train.Result) []metrics.Value {
	e := &s.epoch
	e.Loss, e.Targets = e.Loss+r.Loss*float64(r.Targets), e.Targets+r.Targets
	if t.state.Step%t.batches.perEpoch != 0 || e.Targets == 0 {
		return nil
	}
	mean := e.Loss / float64(e.Targets)
	e.Loss, e.Targets, t.scores[env.Name()] = 0, 0, mean
	e.see(mean)
	return []metrics.Value{{Name: "epoch_loss", Value: mean}}
}

// announce lets the stages after the step act, and reports whether the run is over.
func (s *step) announce(ctx context.Context, env *pipeline.Env, t *training, total int) (over bool, err error) {
	// Each stage says anew whether it wants to end the run, so that more patience takes effect.
	t.state.Ended = ""
	if s.epoch.exhausted(s.Patience) {
		t.state.Ended = fmt.Sprintf("no lower training loss in %d epochs", s.Patience)
	}
	final := t.state.Step >= total
	if err = s.send(ctx, t, Step{Final: final}); err == nil && !final && t.state.Ended != "" && !t.halted() {
		final = true
		err = s.send(ctx, t, Step{Final: true})
	}
	if err == nil && t.halted() {
		return true, cmp.Or(s.send(ctx, t, Step{interrupted: true}), pipeline.ErrStopped)
	}
	if final && t.state.Step < total {
		env.Report("ended_early", t.state.Ended)
	}
	return final, err
}

func (s *step) send(ctx context.Context, t *training, event Step) error {
	event.Number, event.run = t.state.Step, t
	if err := s.Out.Send(ctx, event); err != nil {
		return err
	}
	work := t.after
	t.after = nil
	for _, f := range work {
		if err := f(); err != nil {
			return err
		}
	}
	return nil
}

func (s *step) showProgress(env *pipeline.Env, t *training, total int, note string) {
	memory := t.trainer.Memory()
	env.Report("peak_host_memory_bytes", memory.HostPeak)
	if memory.DevicePeak > 0 {
		env.Report("peak_device_memory_bytes", memory.DevicePeak)
	}
	if total > 0 {
		env.Report("steps", t.state.Step)
		env.Report("tokens", t.state.Tokens)
		env.Progress(int64(t.state.Step), int64(total), "steps", note)
	}
}
