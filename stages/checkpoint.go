package stages

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/checkpoint"
	"github.com/flow/flow/internal/rundir"
	"github.com/flow/flow/internal/suggest"
	"github.com/flow/flow/pipeline"
)

var checkpointKind = pipeline.Define("checkpoint", checkpointStage{Every: mustEvery("10m"), Keep: 2}).WithRevision(1).Serial().
	WithHelp("Saves all that a resume needs: every `every`, on Ctrl-C or SIGTERM, and at the end, when it also writes model/.")

type checkpointStage struct {
	In    pipeline.In[Step] `flow:"free"`
	Out   pipeline.Out[Step]
	Every every  `yaml:"every" flow:"free" help:"How often: 500 (steps), 0.1 epoch, 30m, file or never."`
	Keep  int    `yaml:"keep" flow:"free" min:"1" help:"How many of the newest checkpoints stay. The best stays too."`
	Best  string `yaml:"best" flow:"free" help:"Makes model/ the checkpoint with the lowest loss: true for the nearest eval's, or the name of an eval stage or of the step. A patience implies it."`

	data Info
	// judge is the stage whose score picks the best checkpoint, if any.
	judge string
	state struct {
		Judge string `json:"judge"`
		Best  int    `json:"best_step"`
		plateau
	}
	// saved is the step of the newest checkpoint, which may still be on its way to the disk.
	saved    int
	lastSave time.Time
	writing  chan error
}

func (s *checkpointStage) Check(c *pipeline.Check) {
	if other := c.Claim("the checkpoints"); other != "" {
		c.Errorf("", "%s writes the run's checkpoints already; remove one", other)
	}
}

func (s *checkpointStage) Plan(_ context.Context, p *pipeline.Plan) error {
	c := courseOf(s.In)
	if c.model.options.Frozen {
		return p.Errorf("", "has nothing to save, because step.steps is 0; remove it, or use `flow eval`")
	}
	if p.Dir() == "" {
		return p.Errorf("", "needs a run folder")
	}
	s.data = c.data
	switch s.judge = s.Best; s.Best {
	case "":
		s.judge = c.patient
	case "false":
		s.judge = ""
	case "true":
		s.judge = c.judges[len(c.judges)-1]
	}
	if s.judge != "" && !slices.Contains(c.judges, s.judge) {
		return p.Errorf("best", "no stage %q before this one scores the model; %s", s.Best, suggest.Fix(s.Best, append(c.judges, "true")))
	}
	return s.Every.plan(p, c)
}

func (s *checkpointStage) Run(ctx context.Context, env *pipeline.Env) error {
	s.saved = -1
	return s.In.Each(ctx, func(step Step) error {
		if s.lastSave.IsZero() {
			if err := s.begin(env, step); err != nil {
				return err
			}
		}
		// Saving comes last, so that it includes what any stage of the chain does with this step.
		step.run.after = append(step.run.after, func() error { return s.act(env, step) })
		return s.Out.Send(ctx, step)
	})
}

func (s *checkpointStage) begin(env *pipeline.Env, step Step) error {
	if s.lastSave = time.Now(); step.run.resumed {
		s.saved = step.Number
	}
	step.run.drain = s.wait
	err := step.run.keep(env, &s.state)
	if s.state.Judge != s.judge {
		s.state.Judge, s.state.plateau = s.judge, plateau{}
	}
	return err
}

func (s *checkpointStage) act(env *pipeline.Env, step Step) error {
	score, scored := step.run.scores[s.judge]
	improved := scored && s.state.see(score)
	if improved {
		s.state.Best = step.Number
	}
	// A write that failed ends the run now, not at the next save.
	if len(s.writing) > 0 {
		if err := s.wait(); err != nil {
			return err
		}
	}
	// Before the first step there is nothing that a new start would not repeat.
	ending := step.Final || step.interrupted && step.Number > 0
	if improved || ending || step.Number != s.saved && s.Every.due(step, s.lastSave) {
		if err := s.save(env, step); err != nil {
			return err
		}
	}
	if !ending {
		return nil
	}
	if err := s.wait(); err != nil {
		return err
	}
	env.Report("checkpoint", checkpoint.Path(env.Dir(), step.Number))
	if step.interrupted || step.run.halted() {
		return nil
	}
	return s.export(env, step)
}

// save copies the state and lets training go on while the copy is written.
func (s *checkpointStage) save(env *pipeline.Env, step Step) error {
	if err := s.wait(); err != nil {
		return err
	}
	t := step.run
	state, err := t.position()
	if err != nil {
		return err
	}
	if step.Number == s.saved {
		return errors.Join(t.log.Sync(), checkpoint.Update(env.Dir(), state))
	}
	snapshot, err := t.trainer.Snapshot()
	if err != nil {
		return err
	}
	s.saved, s.lastSave, s.writing = step.Number, time.Now(), make(chan error, 1)
	done, best := s.writing, s.best()
	go func() {
		err := checkpoint.Commit(env.Dir(), state, func(dir string) error {
			return errors.Join(snapshot.Write(dir), s.data.saveTokenizer(dir), t.log.Sync())
		})
		snapshot.Discard()
		if err == nil {
			err = checkpoint.Prune(env.Dir(), s.Keep, best)
		} else {
			err = fmt.Errorf("%w; earlier checkpoints are intact: make room, and run the command again", err)
		}
		done <- err
	}()
	return nil
}

// wait returns once no checkpoint is being written.
func (s *checkpointStage) wait() error {
	if s.writing == nil {
		return nil
	}
	done := s.writing
	s.writing = nil
	return <-done
}

// best returns the step of the best checkpoint, or -1.
func (s *checkpointStage) best() int {
	if s.state.Lowest == nil {
		return -1
	}
	return s.state.Best
}

func (s *checkpointStage) export(env *pipeline.Env, step Step) error {
	which := fmt.Sprintf("the last checkpoint, step %d", step.Number)
	if best := s.best(); best >= 0 {
		which = fmt.Sprintf("the best checkpoint by the loss of %s (%.4f), step %d", s.judge, *s.state.Lowest, best)
		if best != step.Number {
			if err := step.run.trainer.RestoreWeights(checkpoint.Path(env.Dir(), best)); err != nil {
				return fmt.Errorf("cannot read the best checkpoint: %w; restore it, or take the last with --set %s.best=false", err, env.Name())
			}
		}
	}
	dir := filepath.Join(env.Dir(), rundir.ModelName)
	err := atomicfile.WriteDir(dir, func(temp string) error {
		return errors.Join(step.run.trainer.Export(temp), s.data.saveTokenizer(temp))
	})
	if err == nil {
		env.Report("model", dir)
		env.Report("model_is", which)
	}
	return err
}
