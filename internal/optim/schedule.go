package optim

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/flow/flow/internal/suggest"
)

var scheduleTypes = []string{"constant", "linear", "cosine", "wsd"}

// Schedule shapes the learning rate over a run, as transformers' schedules of the same names do.
type Schedule struct {
	// Type is constant (also when empty), linear, cosine or wsd (warm up, stay, decay by cosine).
	Type string
	// Warmup is a number of steps, or a fraction of the run if under 1.
	Warmup float64
	// MinLR is where the decay ends.
	MinLR float64
	// Decay is the length of wsd's last phase: steps, or a fraction if under 1. Zero means a tenth.
	Decay float64
}

// Check reports every setting that is wrong or cannot take effect, given the optimizer's rate.
func (s Schedule) Check(peak float64) error {
	var errs []error
	fail := func(format string, args ...any) { errs = append(errs, fmt.Errorf("step.schedule."+format, args...)) }
	if s.Type != "" && !slices.Contains(scheduleTypes, s.Type) {
		fail("type: unknown schedule %q; %s", s.Type, suggest.Fix(s.Type, scheduleTypes))
	}
	length := func(key string, v float64) {
		if !(v >= 0 && v <= math.MaxInt32) || v > 1 && v != math.Trunc(v) {
			fail("%s: %v is neither a whole number of steps nor a fraction under 1", key, v)
		}
	}
	length("warmup", s.Warmup)
	length("decay", s.Decay)
	switch {
	case !(s.MinLR >= 0 && s.MinLR <= peak):
		fail("min_lr: %v must lie between 0 and step.optimizer.lr (%v)", s.MinLR, peak)
	case s.MinLR != 0 && s.constant():
		fail("min_lr: a constant schedule never decays; remove it or set step.schedule.type")
	}
	if s.Decay != 0 && s.Type != "wsd" {
		fail("decay: only the wsd schedule has a decay phase of its own; remove it")
	}
	return errors.Join(errs...)
}

func (s Schedule) constant() bool { return s.Type == "" || s.Type == "constant" }

// LR returns the rate of a step, counted from 1, in a run of total steps whose highest rate is peak.
// As in transformers, a warm-up's first step has the rate zero (MinLR with wsd). Past total the rate
// stays at MinLR, unless the schedule is constant.
func (s Schedule) LR(peak float64, step, total int) float64 {
	done, warmup := float64(step-1), steps(s.Warmup, total)
	between := func(factor float64) float64 { return s.MinLR + (peak-s.MinLR)*factor }
	switch {
	case step > total && !s.constant():
		return s.MinLR
	case done < warmup && s.Type == "wsd":
		return between(done / warmup)
	case done < warmup:
		return peak * done / warmup
	case s.constant():
		return peak
	}
	start := warmup
	if s.Type == "wsd" {
		decay := s.Decay
		if decay == 0 {
			decay = 0.1
		}
		start = max(start, float64(total)-steps(decay, total))
	}
	progress := max(0, done-start) / max(1, float64(total)-start)
	if s.Type == "linear" {
		return between(1 - progress)
	}
	return between((1 + math.Cos(math.Pi*progress)) / 2)
}

func steps(v float64, total int) float64 {
	if v < 1 {
		return math.Ceil(v * float64(total))
	}
	return v
}
