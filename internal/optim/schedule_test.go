package optim

import (
	"encoding/json"
	"math"
	"os"
	"strings"
	"testing"
)

func TestSchedulesFollowTransformers(t *testing.T) {
	text, err := os.ReadFile("testdata/schedules.json")
	if err != nil {
		t.Fatal(err)
	}
	var cases []struct {
		Schedule Schedule
		Peak     float64
		Rates    []float64
	}
	if err := json.Unmarshal(text, &cases); err != nil || len(cases) == 0 {
		t.Fatal(err)
	}
	for _, c := range cases {
		if err := c.Schedule.Check(c.Peak); err != nil {
			t.Error(err)
		}
		total := len(c.Rates)
		for i, want := range c.Rates {
			if got := c.Schedule.LR(c.Peak, i+1, total); math.Abs(got-want) > 1e-15 {
				t.Errorf("%+v step %d: %v, want %v", c.Schedule, i+1, got, want)
			}
		}
		want := c.Schedule.MinLR
		if c.Schedule.Type == "constant" {
			want = c.Peak
		}
		for _, step := range []int{total + 1, 3 * total} {
			if got := c.Schedule.LR(c.Peak, step, total); got != want {
				t.Errorf("%+v extended to step %d: %v, want %v", c.Schedule, step, got, want)
			}
		}
	}
}

func TestWrongSettingsAreNamed(t *testing.T) {
	for want, err := range map[string]error{
		`did you mean "cosine"`:       Schedule{Type: "cosin"}.Check(1),
		"step.schedule.warmup":        Schedule{Warmup: 2.5}.Check(1),
		"never decays":                Schedule{MinLR: 0.1}.Check(1),
		"step.schedule.min_lr":        Schedule{Type: "linear", MinLR: 2}.Check(1),
		"step.schedule.decay":         Schedule{Type: "cosine", Decay: 5}.Check(1),
		`did you mean "adamw"`:        Config{Type: "adam"}.Check(),
		"step.optimizer.lr":           Config{LR: math.NaN()}.Check(),
		"step.optimizer.betas":        Config{Betas: []float64{0.9, 1}}.Check(),
		"adafactor keeps no momentum": Config{Type: Adafactor, Betas: []float64{0.9, 0.9}}.Check(),
		"step.optimizer.no_decay":     Config{NoDecay: []string{"biases"}}.Check(),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
