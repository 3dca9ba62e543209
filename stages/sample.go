package stages

import (
	"context"
	"time"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/chat"
	"github.com/flow/flow/internal/keyed"
	"github.com/flow/flow/internal/metrics"
	"github.com/flow/flow/internal/textgen"
	"github.com/flow/flow/internal/train"
	"github.com/flow/flow/pipeline"
)

var sampleKind = pipeline.Define("sample", sample{Every: mustEvery("1 epoch"), Temperature: 1, MaxTokens: 64}).WithRevision(1).Serial().
	WithHelp("Writes text from prompts: before the first step, every `every`, and at the end. It has no effect on the training.")

type sample struct {
	In          pipeline.In[Step] `flow:"free"`
	Out         pipeline.Out[Step]
	Prompts     []string `yaml:"prompts" flow:"required,free" help:"The texts to continue."`
	Every       every    `yaml:"every" flow:"free" help:"How often: 500 (steps), 0.1 epoch, 30m, file or never."`
	Chat        *bool    `yaml:"chat" flow:"free" help:"Gives each prompt as a user's message. By default true if the training data is chats."`
	Temperature float64  `yaml:"temperature" flow:"free" min:"0" help:"Divides the logits. 0 always takes the likeliest token."`
	TopK        int      `yaml:"top_k" flow:"free" min:"1" help:"Draws only from this many of the likeliest tokens."`
	TopP        float64  `yaml:"top_p" flow:"free" min:"1e-9" max:"1" help:"Draws only from the fewest tokens whose probabilities sum to this."`
	MinTokens   int      `yaml:"min_tokens" flow:"free" min:"0" help:"The text does not end before this many new tokens."`
	MaxTokens   int      `yaml:"max_tokens" flow:"free" min:"1" help:"The most new tokens."`

	tok   *tokenizer.Tokenizer
	ids   [][]int32
	seed  uint64
	state struct {
		// Step is that of the last samples, and Texts has the first and the last of them.
		Step  int        `json:"step"`
		Texts [][]string `json:"texts"`
	}
}

func (s *sample) options() train.GenerateOptions {
	return train.GenerateOptions{Temperature: s.Temperature, TopK: s.TopK, TopP: s.TopP, MinTokens: s.MinTokens, MaxTokens: s.MaxTokens}
}

func (s *sample) Check(c *pipeline.Check) {
	if len(s.Prompts) == 0 {
		c.Errorf("prompts", "is empty; give at least one")
	}
	for _, err := range unjoin(s.options().Check()) {
		c.Errorf("", "%v", err)
	}
}

func (s *sample) Plan(ctx context.Context, p *pipeline.Plan) (err error) {
	c := courseOf(s.In)
	if c.model.facts.Encoder {
		return p.Errorf("", "%s is an encoder, and writes no text; use probe", c.model.name)
	}
	if s.tok, err = c.tokenizer(ctx, p); err != nil {
		return err
	}
	s.seed = c.model.options.Seed
	var template *chat.Template
	if s.Chat == nil && c.data.Ended && c.data.Masked || s.Chat != nil && *s.Chat {
		if template, err = chat.New(s.tok, c.data.ChatTemplate); err != nil {
			return p.Errorf("chat", "%v", err)
		}
	}
	for _, prompt := range s.Prompts {
		ids, err := textgen.Encode(s.tok, template, prompt)
		if err != nil {
			return p.Errorf("prompts", "%v", err)
		} else if len(ids) >= c.model.facts.Positions {
			return p.Errorf("prompts", "%.30q… has %d tokens, which fills the model's %d positions; shorten it", prompt, len(ids), c.model.facts.Positions)
		}
		s.ids = append(s.ids, ids)
	}
	return s.Every.plan(p, c)
}

func (s *sample) Run(ctx context.Context, env *pipeline.Env) error {
	last := time.Now()
	return s.In.Each(ctx, func(step Step) error {
		if err := step.run.keep(env, &s.state); err != nil {
			return err
		}
		if s.Every.observes(step, s.state.Texts == nil, s.state.Step, last) {
			if err := s.write(ctx, env, step); err != nil {
				return err
			}
			last = time.Now()
		}
		if texts := s.state.Texts; len(texts) > 1 {
			env.Report("before", texts[0])
			env.Report("after", texts[1])
		}
		return s.Out.Send(ctx, step)
	})
}

// write gives way to a stop, and then leaves no trace: the resume samples instead.
func (s *sample) write(ctx context.Context, env *pipeline.Env, step Step) error {
	var texts []string
	for i, ids := range s.ids {
		if step.run.halted() {
			return nil
		}
		// The draws are the same each time, so that what changes between samples is the model.
		opts := s.options()
		opts.Seed = keyed.Hash(s.seed, uint64(i))
		text, err := textgen.Continue(ctx, step.run.trainer, s.tok, ids, opts, nil)
		if err != nil {
			return err
		}
		texts = append(texts, text)
		env.Notice("step %d: %q -> %q", step.Number, s.Prompts[i], text)
	}
	s.state.Step, s.state.Texts = step.Number, append(s.state.Texts[:min(1, len(s.state.Texts))], texts)
	return step.run.record(env, metrics.Value{Name: "prompts", Value: s.Prompts}, metrics.Value{Name: "texts", Value: texts})
}
