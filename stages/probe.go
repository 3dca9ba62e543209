package stages

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/metrics"
	"github.com/flow/flow/pipeline"
)

var probeKind = pipeline.Define("probe", probe{Every: mustEvery("1 epoch"), Top: 5}).WithRevision(1).Serial().
	WithHelp("Logs an encoder's likeliest tokens for fill-in-the-blank lines: before the first step, every `every`, and at the end.")

type probe struct {
	In    pipeline.In[Step] `flow:"free"`
	Out   pipeline.Out[Step]
	Lines any   `yaml:"lines" flow:"required,free" help:"Texts with the tokenizer's mask token in them: a list, or a file with one on each line."`
	Every every `yaml:"every" flow:"free" help:"How often: 500 (steps), 0.1 epoch, 30m, file or never."`
	Top   int   `yaml:"top" flow:"free" min:"1" help:"How many predictions to log for each blank."`

	tok    *tokenizer.Tokenizer
	blanks []blanks
	state  struct {
		Done bool `json:"done"`
		Step int  `json:"step"`
	}
}

// blanks is a line with the positions of its mask tokens.
type blanks struct {
	text      string
	ids       []int32
	positions []int
}

type probed struct {
	Text   string         `json:"text"`
	Blanks [][]prediction `json:"blanks"`
}

type prediction struct {
	ID          int32   `json:"id"`
	Token       string  `json:"token"`
	Probability float32 `json:"probability"`
}

func (s *probe) Plan(ctx context.Context, p *pipeline.Plan) (err error) {
	c := courseOf(s.In)
	if !c.model.facts.Encoder {
		return p.Errorf("", "%s is a decoder, and fills no blanks; use sample", c.model.name)
	}
	if s.tok, err = c.tokenizer(ctx, p); err != nil {
		return err
	}
	hidden := s.tok.Special().MASK
	if hidden < 0 {
		return p.Errorf("", "the tokenizer has no mask token")
	} else if s.Top > s.tok.Size() {
		return p.Errorf("top", "is more than the %d tokens that there are", s.tok.Size())
	}
	lines, err := readList(s.Lines, "text")
	if err != nil {
		return p.Errorf("lines", "%v", err)
	}
	enc := s.tok.NewEncoder()
	for _, line := range lines {
		b := blanks{text: line, ids: enc.Append(nil, line)}
		for i, id := range b.ids {
			if id == hidden {
				b.positions = append(b.positions, i)
			}
		}
		if len(b.positions) == 0 {
			return p.Errorf("lines", "%.60q has no blank; write one as %s", line, s.tok.Token(hidden))
		} else if len(b.ids) > c.model.facts.Positions {
			return p.Errorf("lines", "%.30q… has %d tokens, and the model %d positions; shorten it", line, len(b.ids), c.model.facts.Positions)
		}
		s.blanks = append(s.blanks, b)
	}
	return s.Every.plan(p, c)
}

func (s *probe) Run(ctx context.Context, env *pipeline.Env) error {
	last := time.Now()
	return s.In.Each(ctx, func(step Step) error {
		if err := step.run.keep(env, &s.state); err != nil {
			return err
		}
		if s.Every.observes(step, !s.state.Done, s.state.Step, last) {
			if err := s.fill(env, step); err != nil {
				return err
			}
			last = time.Now()
		}
		return s.Out.Send(ctx, step)
	})
}

// probesShown is how many lines reach the terminal. The metrics have them all.
const probesShown = 3

// fill gives way to a stop, and then leaves no trace: the resume probes instead.
func (s *probe) fill(env *pipeline.Env, step Step) error {
	var results []probed
	for _, b := range s.blanks {
		if step.run.halted() {
			return nil
		}
		top, err := step.run.trainer.Fill(b.ids, b.positions, s.Top)
		if err != nil {
			return err
		}
		result := probed{b.text, make([][]prediction, len(top))}
		var likeliest []string
		for i, guesses := range top {
			for _, g := range guesses {
				result.Blanks[i] = append(result.Blanks[i], prediction{g.ID, s.tok.Decode([]int32{g.ID}, false), float32(g.Probability)})
			}
			likeliest = append(likeliest, fmt.Sprintf("%q %.3f", result.Blanks[i][0].Token, guesses[0].Probability))
		}
		if results = append(results, result); len(results) <= probesShown {
			env.Notice("step %d: %q -> %s", step.Number, b.text, strings.Join(likeliest, ", "))
		}
	}
	s.state.Done, s.state.Step = true, step.Number
	return step.run.record(env, metrics.Value{Name: "predictions", Value: results})
}
