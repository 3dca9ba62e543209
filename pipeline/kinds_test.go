package pipeline_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/flow/flow/pipeline"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type count struct {
	Out  pipeline.Out[int]
	To   int    `yaml:"to" min:"0" max:"1000000"`
	From string `yaml:"from" flow:"nokey"`
}

func (s *count) Run(ctx context.Context, _ *pipeline.Env) error {
	for i := range s.To {
		if err := s.Out.Send(ctx, i); err != nil {
			return err
		}
	}
	return nil
}

type optimizer struct {
	Type  string     `yaml:"type" enum:"adamw,sgd"`
	LR    float64    `yaml:"lr"`
	Betas [2]float64 `yaml:"betas"`
}

type lora struct {
	Rank  int `yaml:"rank"`
	Alpha int `yaml:"alpha"`
}

func (l *lora) SetDefaults() { l.Rank, l.Alpha = 8, 16 }

// period reads itself from a text and cannot write itself back.
type period struct{ text string }

func (p *period) UnmarshalText(text []byte) error {
	if p.text = string(text); strings.HasPrefix(p.text, "bad") {
		return errors.New("cannot read " + p.text)
	}
	return nil
}

// tune has a key of every shape.
type tune struct {
	In        pipeline.In[int]
	Out       pipeline.Out[int]
	Model     string            `yaml:"model"`
	Steps     int               `yaml:"steps" flow:"free"`
	Shuffle   bool              `yaml:"shuffle"`
	Paths     []string          `yaml:"paths"`
	Columns   map[string]string `yaml:"columns"`
	Optimizer optimizer         `yaml:"optimizer"`
	LoRA      *lora             `yaml:"lora"`
	Every     period            `yaml:"every"`
	Config    map[string]any    `yaml:"config"`
}

func (s *tune) Check(c *pipeline.Check) {
	if strings.HasPrefix(s.Model, "bad") {
		c.Errorf("model", "there is no %s", s.Model)
	}
	if len(s.Paths) > 0 && s.Paths[0] == "" {
		c.Errorf("paths", "has an empty path")
	}
}

func (s *tune) Run(ctx context.Context, env *pipeline.Env) error {
	return pipeline.Map(ctx, env, s.In, s.Out, func(i int) (int, error) { return i, nil })
}

type fork struct {
	In    pipeline.In[int]
	Out   pipeline.Outs[int]
	Names []string `yaml:"names" flow:"required" help:"The outputs."`
}

func (s *fork) Check(*pipeline.Check) {
	s.Out = pipeline.Outs[int]{}
	for _, name := range s.Names {
		s.Out[name] = pipeline.Out[int]{}
	}
}

func (s *fork) Run(ctx context.Context, _ *pipeline.Env) error {
	return s.In.Each(ctx, func(i int) error { return s.Out[s.Names[i%len(s.Names)]].Send(ctx, i) })
}

type words struct{ In pipeline.In[string] }

func (*words) Run(context.Context, *pipeline.Env) error { return nil }

// scripted is a stage whose work a test gives. Its inputs are optional, and carry anything.
type scripted struct {
	In   []pipeline.In[any] `flow:"optional"`
	Out  pipeline.Out[any]
	plan func(s *scripted, p *pipeline.Plan) error
	run  func(ctx context.Context, s *scripted, env *pipeline.Env) error
}

func (s *scripted) Plan(_ context.Context, p *pipeline.Plan) error {
	if s.plan == nil {
		return nil
	}
	return s.plan(s, p)
}

func (s *scripted) Run(ctx context.Context, env *pipeline.Env) error {
	if s.run == nil {
		return nil
	}
	return s.run(ctx, s, env)
}

func script(name string, run func(ctx context.Context, s *scripted, env *pipeline.Env) error) pipeline.Kind {
	return pipeline.Define(name, scripted{run: run}).WithRevision(1)
}

func planned(name string, plan func(s *scripted, p *pipeline.Plan) error) pipeline.Kind {
	return pipeline.Define(name, scripted{plan: plan}).WithRevision(1)
}

func testKinds(more ...pipeline.Kind) []pipeline.Kind {
	return append([]pipeline.Kind{
		pipeline.Define("count", count{To: 10}).WithRevision(1).Serial(),
		pipeline.Define("tune", tune{Shuffle: true, Optimizer: optimizer{Type: "adamw", LR: 1}}).WithRevision(1),
		pipeline.Define("fork", fork{}).WithRevision(1),
		pipeline.Define("words", words{}).WithRevision(1),
	}, more...)
}

// files writes names and contents in turn into a fresh working folder.
func files(t testing.TB, pairs ...string) {
	t.Chdir(t.TempDir())
	for i := 0; i < len(pairs); i += 2 {
		if err := errors.Join(os.MkdirAll(filepath.Dir(pairs[i]), 0o777), os.WriteFile(pairs[i], []byte(pairs[i+1]), 0o666)); err != nil {
			t.Fatal(err)
		}
	}
}

func plan(t *testing.T, graph string, opts pipeline.Options, kinds ...pipeline.Kind) *pipeline.Run {
	t.Helper()
	files(t, "g.yaml", graph)
	g, err := pipeline.Load("g.yaml", testKinds(kinds...))
	if err != nil {
		t.Fatal(err)
	}
	run, err := g.Plan(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	return run
}
