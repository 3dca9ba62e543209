package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// ErrStopped is the error of a run that ended early because [Run.Stop] was called.
var ErrStopped = errors.New("stopped")

// Run is a planned graph.
type Run struct {
	graph *Graph
	opts  Options
	nodes []*node // those that the goals depend on, each after its inputs

	stopping chan struct{}
	mu       sync.Mutex
	holds    int
	cancel   context.CancelCauseFunc
}

// Pins returns what the stages pinned, for Options.Pins of a later start. A stage that was not
// planned this time keeps its earlier pin.
func (r *Run) Pins() map[string]json.RawMessage {
	pins := map[string]json.RawMessage{}
	for _, n := range r.graph.nodes {
		if n.pin != nil {
			pins[n.name] = n.pin
		} else if old := r.opts.Pins[n.name]; old != nil {
			pins[n.name] = old
		}
	}
	return pins
}

// Start runs the stages and returns when all have ended. The error is that of the first to fail.
func (r *Run) Start(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r.mu.Lock()
	r.cancel = cancel
	r.mu.Unlock()
	r.hold(0)

	// A stage is cancelled alone when its last reader has returned, as after `limit`.
	type demand struct {
		readers atomic.Int32
		ctx     context.Context
		end     context.CancelFunc
	}
	demands := map[*node]*demand{}
	for _, n := range r.nodes {
		d := &demand{}
		d.ctx, d.end = context.WithCancel(ctx)
		defer d.end()
		for _, p := range n.outputs {
			d.readers.Add(int32(len(p.readers)))
		}
		demands[n] = d
	}

	var wg sync.WaitGroup
	for _, n := range r.nodes {
		if !n.runs.Load() {
			continue
		}
		wg.Go(func() {
			own := demands[n].ctx
			err := n.execute(own, &Env{node: n, run: r})
			unneeded := own.Err() != nil && ctx.Err() == nil
			if err != nil && !unneeded || ctx.Err() != nil {
				cancel(n.blame(err))
				return
			}
			for _, p := range n.outputs {
				for _, l := range p.readers {
					close(l.items)
				}
			}
			for _, l := range n.inputs {
				l.leave()
				if from := l.from.node; !n.complete && demands[from].readers.Add(-1) == 0 && !from.goal {
					demands[from].end()
				}
			}
		})
	}
	wg.Wait()
	return context.Cause(ctx)
}

func (n *node) execute(ctx context.Context, env *Env) error {
	n.meter.begin()
	defer n.meter.end()
	if trace := env.Tracer(); trace != nil {
		defer func(start time.Time) { trace("running", start, time.Since(start)) }(time.Now())
	}
	err := protect(func() error { return n.stage.Run(ctx, env) })
	if err == nil && slices.ContainsFunc(n.inputs, func(l *link) bool {
		return l.from.item.Implements(reflect.TypeFor[Lockstep]()) && l.from.node.meter.running()
	}) {
		err = errors.New("returned while the stage before it was still running; it must read its input to the end")
	}
	return errors.Join(err, n.meter.rejects.close())
}

// Stop ends the run early. If a stage has called [Env.HoldStop], it is given the time to save.
// Otherwise every stage is cancelled at once.
func (r *Run) Stop() {
	r.mu.Lock()
	select {
	case <-r.stopping:
	default:
		close(r.stopping)
	}
	r.mu.Unlock()
	r.hold(0)
}

// hold changes the number of stages that handle a stop themselves, and carries out a stop that none
// does.
func (r *Run) hold(delta int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holds += delta
	select {
	case <-r.stopping:
		if r.holds == 0 && r.cancel != nil {
			r.cancel(ErrStopped)
		}
	default:
	}
}

// stageError is an error that already names its stage.
type stageError struct {
	stage string
	err   error
}

func (e *stageError) Error() string { return e.stage + ": " + e.err.Error() }
func (e *stageError) Unwrap() error { return e.err }

func (n *node) blame(err error) error {
	_, named := errors.AsType[*stageError](err)
	_, placed := errors.AsType[*GraphError](err)
	if err == nil || named || placed {
		return err
	}
	return &stageError{n.name, err}
}

// protect turns a panic into an error, so that it ends the run in good order.
func protect(f func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("panic: %v\n%s", v, debug.Stack())
		}
	}()
	return f()
}
