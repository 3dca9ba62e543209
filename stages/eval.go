package stages

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/flow/flow/internal/metrics"
	"github.com/flow/flow/pipeline"
)

var evalKind = pipeline.Define("eval", eval{Every: mustEvery("1 epoch")}).WithRevision(1).Serial().
	WithHelp("Measures token-weighted loss and perplexity on the same rows each time: before the first step, every `every`, and at the end.")

type eval struct {
	In       pipeline.In[Step]    `flow:"free"`
	Data     pipeline.In[Batches] `port:"data"`
	Out      pipeline.Out[Step]
	Every    every `yaml:"every" flow:"free" help:"How often: 500 (steps), 0.1 epoch, 30m, file or never."`
	Batches  int   `yaml:"batches" min:"1" help:"Uses only the first this many batches."`
	Patience int   `yaml:"patience" flow:"free" min:"1" help:"Ends the run after this many evaluations without a lower loss."`

	state struct {
		// Step is that of the last evaluation, and Losses has the first and the last result.
		Step   int       `json:"step"`
		Losses []float64 `json:"losses"`
		plateau
	}
}

func (s *eval) Check(c *pipeline.Check) {
	if s.Patience > 0 && s.Every.never() {
		c.Errorf("patience", "has no effect with every: never")
	}
}

func (s *eval) Plan(_ context.Context, p *pipeline.Plan) error {
	c, data := courseOf(s.In), InfoOf(s.Data)
	if c.data.Tokenizer != nil && !sameTokenizer(c.data, data) {
		return p.Errorf("data", "%s and the training data were made by different tokenizers; tokenize both with one", s.Data.From())
	}
	if err := c.model.takes(data); err != nil {
		return p.Errorf("data", "%v", err)
	}
	if c.judges = append(slices.Clone(c.judges), p.Name()); s.Patience > 0 {
		c.patient = p.Name()
	}
	s.Out.SetInfo(c)
	return s.Every.plan(p, c)
}

func (s *eval) Run(ctx context.Context, env *pipeline.Env) error {
	data, err := s.Data.Recv(ctx)
	if err != nil {
		return err
	}
	last := time.Now()
	return s.In.Each(ctx, func(step Step) error {
		if err := step.run.keep(env, &s.state); err != nil {
			return err
		}
		if s.Every.observes(step, s.state.Losses == nil, s.state.Step, last) {
			if err := s.evaluate(ctx, env, step, data); err != nil {
				return err
			}
			last = time.Now()
		}
		if s.state.exhausted(s.Patience) {
			step.run.state.Ended = fmt.Sprintf("no lower %s/loss in %d evaluations", env.Name(), s.Patience)
		}
		s.report(env)
		return s.Out.Send(ctx, step)
	})
}

// evaluate gives way to a stop, and then leaves no trace: the resume evaluates instead.
func (s *eval) evaluate(ctx context.Context, env *pipeline.Env, step Step, data Batches) error {
	count := data.perEpoch
	if s.Batches > 0 {
		count = min(count, s.Batches)
	}
	var sum float64
	var targets, done int
	env.Progress(0, int64(count), "batches", "")
	for rows, err := range data.Read(ctx, 0, count) {
		if err != nil || step.run.halted() {
			return err
		}
		loss, n, err := step.run.trainer.Loss(trainRows(rows))
		if err != nil {
			return err
		}
		sum, targets, done = sum+loss, targets+n, done+1
		env.Progress(int64(done), int64(count), "batches", "")
	}
	if targets == 0 {
		return errors.New("no data: the rows have no token to predict")
	}
	loss := sum / float64(targets)
	if math.IsNaN(loss) || math.IsInf(loss, 0) {
		return fmt.Errorf("the loss at step %d is %v; the last checkpoint is intact. Lower step.optimizer.lr, or set step.precision to fp32", step.Number, loss)
	}
	s.state.Step, s.state.Losses = step.Number, append(s.state.Losses[:min(1, len(s.state.Losses))], loss)
	s.state.see(loss)
	step.run.scores[env.Name()] = loss
	env.Notice("step %d: loss %.4f, perplexity %.2f", step.Number, loss, perplexity(loss))
	return step.run.record(env, metrics.Value{Name: "loss", Value: loss}, metrics.Value{Name: "perplexity", Value: perplexity(loss)},
		metrics.Value{Name: "targets", Value: targets})
}

func (s *eval) report(env *pipeline.Env) {
	if losses := s.state.Losses; len(losses) > 0 {
		env.Report("loss", losses[len(losses)-1])
		env.Report("perplexity", perplexity(losses[len(losses)-1]))
		if len(losses) > 1 {
			env.Report("loss_before", losses[0])
			env.Report("perplexity_before", perplexity(losses[0]))
		}
	}
}

// perplexity stays finite, as JSON needs.
func perplexity(loss float64) float64 { return min(math.Exp(loss), math.MaxFloat64) }
