package stages

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/flow/flow/internal/metrics"
	"github.com/flow/flow/internal/train"
	"github.com/flow/flow/pipeline"
)

var evalKind = pipeline.Define("eval", eval{Every: mustEvery("1 epoch")}).WithRevision(1).Serial().
	WithHelp("Measures token-weighted loss and perplexity, and an encoder's accuracy, on the same rows each time: before the first step, every `every`, and at the end.")

type eval struct {
	In       pipeline.In[Step]    `flow:"free"`
	Data     pipeline.In[Batches] `port:"data"`
	Out      pipeline.Out[Step]
	Every    every `yaml:"every" flow:"free" help:"How often: 500 (steps), 0.1 epoch, 30m, file or never."`
	Batches  int   `yaml:"batches" min:"1" help:"Uses only the first this many batches."`
	Patience int   `yaml:"patience" flow:"free" min:"1" help:"Ends the run after this many evaluations without a lower loss."`

	state struct {
		// Step is that of the last evaluation, and Results has the first and the last result.
		Step    int          `json:"step"`
		Results []evaluation `json:"results"`
		plateau
	}
}

type evaluation struct {
	Loss         float64  `json:"loss"`
	Perplexity   float64  `json:"perplexity"`
	Accuracy     *float64 `json:"accuracy,omitempty"`
	NextAccuracy *float64 `json:"next_sentence_accuracy,omitempty"`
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
	if c.model.options.Frozen {
		c.model.chooseObjective(data) // With no training data, this data decides.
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
		if s.Every.observes(step, s.state.Results == nil, s.state.Step, last) {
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
	var all train.Scores
	done := 0
	env.Progress(0, int64(count), "batches", "")
	for rows, err := range data.Read(ctx, 0, count) {
		if err != nil || step.run.halted() {
			return err
		}
		part, err := step.run.trainer.Evaluate(trainRows(rows))
		if err != nil {
			return err
		}
		all.Sum, all.Targets, all.Correct = all.Sum+part.Sum, all.Targets+part.Targets, all.Correct+part.Correct
		all.NextSum, all.Pairs, all.NextCorrect = all.NextSum+part.NextSum, all.Pairs+part.Pairs, all.NextCorrect+part.NextCorrect
		done++
		env.Progress(int64(done), int64(count), "batches", "")
	}
	if all.Targets == 0 {
		return errors.New("no data: the rows have no token to predict")
	}
	return s.record(env, step, all)
}

// record logs the scores. With next-sentence prediction the loss is the sum of two means, as in
// training, and the perplexity is that of the masked tokens alone.
func (s *eval) record(env *pipeline.Env, step Step, all train.Scores) error {
	tokenLoss := all.Sum / float64(all.Targets)
	loss := tokenLoss + all.NextSum/float64(max(all.Pairs, 1))
	if math.IsNaN(loss) || math.IsInf(loss, 0) {
		return fmt.Errorf("the loss at step %d is %v; the last checkpoint is intact. Lower step.optimizer.lr, or set step.precision to fp32", step.Number, loss)
	}
	now := evaluation{Loss: loss, Perplexity: min(math.Exp(tokenLoss), math.MaxFloat64)} // JSON has no infinity.
	values := []metrics.Value{{Name: "loss", Value: loss}, {Name: "perplexity", Value: now.Perplexity}, {Name: "targets", Value: all.Targets}}
	text := fmt.Sprintf("step %d: loss %.4f, perplexity %.2f", step.Number, loss, now.Perplexity)
	if step.run.trainer.Facts().Encoder {
		now.Accuracy = new(float64(all.Correct) / float64(all.Targets))
		values, text = append(values, metrics.Value{Name: "accuracy", Value: *now.Accuracy}), text+fmt.Sprintf(", accuracy %.3f", *now.Accuracy)
	}
	if all.Pairs > 0 {
		now.NextAccuracy = new(float64(all.NextCorrect) / float64(all.Pairs))
		values = append(values, metrics.Value{Name: "next_sentence_accuracy", Value: *now.NextAccuracy})
		text += fmt.Sprintf(", next-sentence accuracy %.3f", *now.NextAccuracy)
	}
	s.state.Step, s.state.Results = step.Number, append(s.state.Results[:min(1, len(s.state.Results))], now)
	s.state.see(loss)
	step.run.scores[env.Name()] = loss
	env.Notice("%s", text)
	return step.run.record(env, values...)
}

func (s *eval) report(env *pipeline.Env) {
	results := s.state.Results
	if len(results) == 0 {
		return
	}
	last := results[len(results)-1]
	env.Report("loss", last.Loss)
	env.Report("perplexity", last.Perplexity)
	if last.Accuracy != nil {
		env.Report("accuracy", *last.Accuracy)
	}
	if last.NextAccuracy != nil {
		env.Report("next_sentence_accuracy", *last.NextAccuracy)
	}
	if len(results) > 1 {
		env.Report("loss_before", results[0].Loss)
		env.Report("perplexity_before", results[0].Perplexity)
	}
}
