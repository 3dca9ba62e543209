package train

import (
	"time"

	"github.com/flow/flow/internal/torch"
)

// tracedSteps is enough to get past the first step's set-up, and keeps a trace small.
const tracedSteps = 5

func (t *Trainer) tracing() bool { return t.facts.opts.Trace != nil && t.steps <= tracedSteps }

func (t *Trainer) span(name string) (end func()) {
	start := time.Now()
	return func() { t.facts.opts.Trace(name, start, time.Since(start)) }
}

// traceStep counts a step, and reports its operators until stop is called.
func (t *Trainer) traceStep(s *torch.Scope) (stop func()) {
	if t.steps++; t.tracing() {
		s.Trace(t.span)
	}
	return func() { s.Trace(nil) }
}

// phase runs f in a scope of its own, under a name if the step is traced.
func (t *Trainer) phase(s *torch.Scope, what, where string, f func(*torch.Scope)) {
	if !t.tracing() {
		s.Nested(f)
		return
	}
	defer t.span(what + " " + where)()
	s.Nested(f)
	s.Synchronize()
}
