package pipeline

import (
	"cmp"
	"fmt"
	"runtime"
	"sync"
	"time"
)

// Env is a stage's view of the run. Its methods may be called from any goroutine.
type Env struct {
	node *node
	run  *Run
}

// Name returns the stage's name in the graph.
func (e *Env) Name() string { return e.node.name }

// Dir returns the run folder, which may not exist yet. It is empty if the run keeps no files.
func (e *Env) Dir() string { return e.run.opts.Dir }

// Workers returns the stage's `workers`, or else the number of cores.
func (e *Env) Workers() int { return cmp.Or(e.node.workers, runtime.GOMAXPROCS(0)) }

// Notice tells the user something now.
func (e *Env) Notice(format string, args ...any) {
	if e.run.opts.Notice != nil {
		e.run.opts.Notice(e.node.name, fmt.Sprintf(format, args...))
	}
}

// Progress says how much of the stage's work is done, in "bytes" or another unit. The note is shown
// beside the bar.
func (e *Env) Progress(done, total int64, unit, note string) {
	e.node.meter.advance(Progress{Done: done, Total: total, Unit: unit, Note: note})
}

// Report sets a fact for `flow check` and the closing summary. Names are in snake case, and one
// that ends in _bytes is shown as a size. A later value replaces an earlier one.
func (e *Env) Report(name string, value any) {
	e.node.meter.update(name, func(any) any { return value })
}

// Count adds to a fact that counts something, such as what was dropped. Adding 0 shows nothing.
func (e *Env) Count(name string, n int) {
	if n != 0 {
		e.node.meter.update(name, func(old any) any {
			sum, _ := old.(int64)
			return sum + int64(n)
		})
	}
}

// Reject counts a record as skipped and keeps it, with its place and the reason, in
// skipped/STAGE.jsonl in the run folder.
func (e *Env) Reject(place, reason string, record []byte) error {
	e.Count("skipped", 1)
	if e.Dir() == "" {
		return nil
	}
	path, err := e.node.meter.rejects.add(e.Dir(), e.node.name, place, reason, record)
	e.Report("skipped_file", path)
	return err
}

// Tracer returns a function that adds a named stretch of the stage's work to the run's trace, or nil
// if the run is not traced.
func (e *Env) Tracer() func(name string, start time.Time, length time.Duration) {
	trace := e.run.opts.Trace
	if trace == nil {
		return nil
	}
	return func(name string, start time.Time, length time.Duration) { trace(e.node.name, name, start, length) }
}

// HoldStop makes the stage responsible for stopping, until it calls release: [Run.Stop] then only
// closes the channel, and the stage saves its work and returns [ErrStopped].
func (e *Env) HoldStop() (stopping <-chan struct{}, release func()) {
	e.run.hold(1)
	return e.run.stopping, sync.OnceFunc(func() {
		e.run.mu.Lock()
		defer e.run.mu.Unlock()
		e.run.holds--
	})
}
