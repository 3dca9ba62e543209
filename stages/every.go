package stages

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/flow/flow/pipeline"
)

// every says how often a stage after the step acts. At most one field besides text is set.
type every struct {
	text   string
	steps  int
	epochs float64
	period time.Duration
	file   bool
}

func mustEvery(text string) (e every) {
	if err := e.UnmarshalText([]byte(text)); err != nil {
		panic(err)
	}
	return e
}

func (e every) MarshalText() ([]byte, error) { return []byte(e.text), nil }

func (e *every) UnmarshalText(raw []byte) error {
	text := strings.ToLower(strings.TrimSpace(string(raw)))
	*e = every{text: text, file: text == "file"}
	if e.file || text == "never" {
		return nil
	}
	if number, ok := strings.CutSuffix(strings.TrimSuffix(text, "s"), "epoch"); ok {
		e.epochs = 1
		if number != "" {
			e.epochs, _ = strconv.ParseFloat(strings.TrimSpace(number), 64)
		}
	} else if steps, err := strconv.Atoi(strings.TrimSpace(strings.TrimSuffix(strings.TrimSuffix(text, "steps"), "step"))); err == nil {
		e.steps = steps
	} else {
		e.period, _ = time.ParseDuration(text)
	}
	if e.steps > 0 || e.period > 0 || e.epochs > 0 && !math.IsInf(e.epochs, 0) {
		return nil
	}
	return errors.New("want a positive number of steps (500), of epochs (0.1 epoch), a time (30m), file or never; got " + strconv.Quote(string(raw)))
}

func (e every) never() bool { return e.text == "never" }

func (e every) plan(p *pipeline.Plan, course course) error {
	if e.file && !course.byFile {
		return p.Errorf("every", "file needs batches that go through the files in order; set by_file: true on the batch stage")
	}
	return nil
}

// due reports whether the step just made completes an interval. last is when the stage last acted,
// or started.
func (e every) due(step Step, last time.Time) bool {
	switch n := step.Number; {
	case n == 0:
		return false
	case e.steps > 0:
		return n%e.steps == 0
	case e.epochs > 0:
		// The slack keeps 3 × 0.1 epoch from landing a step late.
		intervals := func(n int) float64 {
			return math.Floor(float64(n)/(e.epochs*float64(step.run.batches.perEpoch)) + 1e-9)
		}
		return intervals(n) > intervals(n-1)
	case e.period > 0:
		return time.Since(last) >= e.period
	}
	return e.file && step.run.batches.endsFile(step.Number-1)
}

// observes is due for a stage that also looks at the model before the first step and after the last,
// once a step. never says that it has not looked yet, and lastStep is where it did last.
func (e every) observes(step Step, never bool, lastStep int, last time.Time) bool {
	return !step.interrupted && (never || step.Number > lastStep && (step.Final || e.due(step, last)))
}
