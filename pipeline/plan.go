package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/flow/flow/internal/suggest"
	"github.com/flow/flow/pipeline/internal/config"
)

// Options says how to run a graph.
type Options struct {
	// Until names a stage or a kind. Only those stages, and what they need, are run.
	Until string
	// Dir is the run folder. If it is empty, the stages keep no files of the run.
	Dir string
	// Pins are those of an earlier start of the same run, from [Run.Pins].
	Pins map[string]json.RawMessage
	// Notice receives what a stage has to tell the user. It may be called from any goroutine.
	Notice func(stage, text string)
	// Trace, if set, gets each stretch that a stage spends "starved", "blocked" or "working", and
	// those from [Env.Tracer]. It is called from many goroutines.
	Trace func(stage, state string, start time.Time, length time.Duration)
	// Watch, if set, gets the run before any stage plans, so that its Stats can be shown meanwhile.
	Watch func(*Run)
	// Peek, if set, gets the items that the stage or "stage.port" Until puts out, with their Info,
	// until it returns false. Stages may then leave out work that only later runs would gain from.
	Peek func(ctx context.Context, item, info any) (more bool, err error)
}

// planning is what a stage's Checker and Planner said.
type planning struct {
	sends      reflect.Type
	planned    bool
	planErr    error
	goal       bool
	runs       atomic.Bool
	perItem    bool
	parts      []Part
	extraLines []string
	stored     *Lineage
	has        func(part int) bool
	complete   bool
	pin        json.RawMessage
}

// Plan is what a stage's Planner works with.
type Plan struct {
	Env
}

// Plan prepares the stages that the goals depend on, and works out which of them have to run. The
// goals are the stages that Until names, or else those that no other stage reads.
func (g *Graph) Plan(ctx context.Context, opts Options) (*Run, error) {
	r := &Run{graph: g, opts: opts, stopping: make(chan struct{})}
	goals, err := r.goals()
	if err != nil {
		return nil, err
	}
	for _, goal := range goals {
		goal.goal = true
		goal.walk(func(n *node) bool {
			r.nodes = append(r.nodes, n)
			return true
		})
	}
	r.nodes = slices.DeleteFunc(slices.Clone(g.nodes), func(n *node) bool { return !slices.Contains(r.nodes, n) })

	for _, n := range r.nodes {
		n.meter.trace(n.name, opts.Trace)
	}
	if opts.Watch != nil {
		opts.Watch(r)
	}
	var errs []error
	for _, goal := range goals {
		errs = append(errs, r.plan(ctx, goal))
	}
	if err := joinDistinct(errs); err != nil {
		return nil, err
	}
	for _, goal := range goals {
		goal.walk(func(n *node) bool {
			return !n.runs.Swap(true) && !n.complete
		})
	}
	for _, n := range r.nodes {
		if n.runs.Load() && !n.complete {
			for _, l := range n.inputs {
				l.from.readers = append(l.from.readers, l)
			}
		}
	}
	return r, nil
}

// walk visits n, and the stages upstream of each stage for which visit returns true, each once.
func (n *node) walk(visit func(*node) bool) {
	for queue, i := []*node{n}, 0; i < len(queue); i++ {
		if !visit(queue[i]) {
			continue
		}
		for _, l := range queue[i].inputs {
			if !slices.Contains(queue, l.from.node) {
				queue = append(queue, l.from.node)
			}
		}
	}
}

func (r *Run) goals() ([]*node, error) {
	if r.opts.Peek != nil {
		n, err := r.graph.addPeek(r.opts)
		return []*node{n}, err
	}
	if goals := r.graph.goals(r.opts.Until); len(goals) > 0 {
		return goals, nil
	}
	var names []string
	for _, n := range r.graph.nodes {
		names = append(names, n.name, n.kind.name)
	}
	slices.Sort(names)
	fix := suggest.Fix(r.opts.Until, slices.Compact(names))
	return nil, &GraphError{[]string{fmt.Sprintf("--until: the graph has no stage or kind %q; %s", r.opts.Until, fix)}}
}

func (g *Graph) goals(until string) (goals []*node) {
	for _, n := range g.nodes {
		read := slices.ContainsFunc(g.nodes, func(m *node) bool {
			return slices.ContainsFunc(m.inputs, func(l *link) bool { return l.from.node == n })
		})
		if until == "" && !read || until == n.name || until == n.kind.name {
			goals = append(goals, n)
		}
	}
	return goals
}

func (r *Run) plan(ctx context.Context, n *node) error {
	if n.planned {
		return n.planErr
	}
	n.planned = true
	p := &Plan{Env{node: n, run: r}}
	if !slices.ContainsFunc(n.refs, func(r reference) bool { return r.input.lazy }) {
		if n.planErr = p.PlanInputs(ctx); n.planErr != nil {
			return n.planErr
		}
	}
	if planner, ok := n.stage.(Planner); ok {
		n.planErr = n.blame(protect(func() error { return planner.Plan(ctx, p) }))
	}
	if n.planErr == nil {
		n.planErr = n.blame(n.trace())
	}
	return n.planErr
}

// joinDistinct drops repeats: a fault upstream of two goals comes back from both.
func joinDistinct(errs []error) error {
	var distinct []error
	for len(errs) > 0 {
		err := errs[0]
		errs = errs[1:]
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			errs = append(slices.Clone(joined.Unwrap()), errs...)
		} else if err != nil && !slices.ContainsFunc(distinct, func(e error) bool { return e.Error() == err.Error() }) {
			distinct = append(distinct, err)
		}
	}
	return errors.Join(distinct...)
}

// PlanInputs plans the stages upstream. The runner does that before it calls Plan, unless an input
// is tagged `flow:"lazy"`: such a stage calls it itself, and may be able to go on after an error.
func (p *Plan) PlanInputs(ctx context.Context) error {
	var errs []error
	for _, l := range p.node.inputs {
		errs = append(errs, p.run.plan(ctx, l.from.node))
	}
	for _, out := range p.node.outputs {
		if len(p.node.inputs) > 0 {
			out.info = p.node.inputs[0].from.info
		}
	}
	return joinDistinct(errs)
}

// Errorf returns a *GraphError at a key, which may be dotted, or at the stage if key is empty.
func (p *Plan) Errorf(key, format string, args ...any) error {
	var ps config.Problems
	p.node.problem(&ps, key, fmt.Sprintf(format, args...))
	return graphError(ps)
}

// Given reports whether the graph sets a key, which may be dotted.
func (p *Plan) Given(key string) bool {
	_, given := p.node.keys.Find(key)
	return given
}

// Feeds reports whether a stage of the given kind is downstream of this one and part of the run.
func (p *Plan) Feeds(kind string) bool { return feeds(p.run.nodes, p.node, kind) }

// Peeking reports whether the run only shows a stage's first items.
func (p *Plan) Peeking() bool { return p.run.opts.Peek != nil }

// Seed returns the graph's seed, and makes it a part of the cache keys downstream.
func (p *Plan) Seed() int64 {
	p.Key("graph seed", fmt.Sprint(p.run.graph.Seed))
	return p.run.graph.Seed
}

// Key adds to the cache keys downstream something that the stage's results depend on and its
// settings don't show, such as the hash of a file.
func (p *Plan) Key(label, value string) {
	p.node.extraLines = append(p.node.extraLines, p.node.kind.name+" "+label+" = "+value)
}

// Parts lists the pieces of a source. The source sends them in this order, and may leave out those
// that [Out.WantsPart] denies.
func (p *Plan) Parts(parts []Part) { p.node.parts = parts }

// PerItem promises that the results for one part never depend on another part, so that a cache
// downstream can keep and reuse parts one by one.
func (p *Plan) PerItem() { p.node.perItem = true }

// Stores is for a stage that keeps its input and passes it on unchanged. Its outputs get the given
// lineage, without a line for the stage itself. has says which parts it holds already; the stages
// upstream call it as they run, and it may block until the stage knows. If complete, they are not
// started on its account, and it must not read its input.
func (p *Plan) Stores(lineage Lineage, has func(part int) bool, complete bool) {
	p.node.stored, p.node.has, p.node.complete = &lineage, has, complete
}

// Pin records a choice, such as a hub commit, that a resumed run must make again.
func (p *Plan) Pin(v any) (err error) {
	p.node.pin, err = json.Marshal(v)
	return err
}

// Pinned reads what the stage pinned when the run first started, and reports whether it did.
func (p *Plan) Pinned(v any) bool {
	pin := p.run.opts.Pins[p.node.name]
	return pin != nil && json.Unmarshal(pin, v) == nil
}
