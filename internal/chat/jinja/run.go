package jinja

import (
	"fmt"
	"strings"

	control "github.com/nikolalohinski/gonja/v2/builtins/control_structures"
	"github.com/nikolalohinski/gonja/v2/nodes"
)

// run is one rendering. A fault in it panics with a failure or a Raised, which Render returns.
type run struct {
	out               *strings.Builder
	work, depth, line int
}

type failure string

func fail(format string, args ...any) { panic(failure(fmt.Sprintf(format, args...))) }

// spend comes before whatever work could be large.
func (r *run) spend(work int) {
	if r.work -= work; r.work < 0 || work < 0 {
		fail("the template does far more work than this chat can need")
	}
}

// spendEach spends count times each, without overflow.
func (r *run) spendEach(count, each int) { r.spend(min(count, 1<<31) * min(each, 1<<31)) }

// enter begins a step that may recurse, and leave ends it.
func (r *run) enter() {
	if r.depth++; r.depth > maxDepth {
		fail("expressions, values or macro calls are nested more than %d deep", maxDepth)
	}
	r.spend(stepCost)
}

func (r *run) leave() { r.depth-- }

type scope struct {
	Dict
	outer *scope
}

func (r *run) lookup(s *scope, name string) any {
	for ; s != nil; s = s.outer {
		r.spend(len(s.keys))
		if value, ok := s.get(name); ok {
			return value
		}
	}
	if f, ok := globals[name]; ok {
		return f
	}
	return undefined(name)
}

// jump is how a block ended.
type jump int

const (
	onward jump = iota
	breaking
	continuing
)

func (r *run) block(body []nodes.Node, s *scope) jump {
	r.enter()
	defer r.leave()
	for _, node := range body {
		switch n := node.(type) {
		case *nodes.Data:
			r.write(n.Data.Val)
		case *nodes.Output:
			r.line = n.Start.Line
			r.write(r.text(r.eval(n.Expression, s)))
		case *nodes.ControlStructureBlock:
			r.line = n.Location.Line
			if j := r.statement(n, s); j != onward {
				return j
			}
		}
	}
	return onward
}

func (r *run) write(text string) {
	r.spend(stepCost + len(text))
	r.out.WriteString(text)
}

func (r *run) capture(body *nodes.Wrapper, s *scope) string {
	outer := r.out
	r.out = &strings.Builder{}
	r.block(body.Nodes, s)
	text := r.out.String()
	r.out = outer
	return text
}

func (r *run) statement(block *nodes.ControlStructureBlock, s *scope) jump {
	r.spend(stepCost)
	switch n := block.ControlStructure.(type) {
	case *control.IfControlStructure:
		for i, body := range n.Wrappers {
			if i >= len(n.Conditions) || truth(r.eval(n.Conditions[i], s)) {
				return r.block(body.Nodes, s)
			}
		}
	case *control.ForControlStructure:
		return r.loop(n, s)
	case *control.BreakControlStructure:
		return breaking
	case *control.ContinueControlStructure:
		return continuing
	case *control.MacroControlStructure:
		r.set(&s.Dict, n.Name, macro(n.Macro, s))
	case *set:
		r.assign(n, s)
	}
	return onward
}

func (r *run) assign(n *set, s *scope) {
	var value any
	if n.body != nil {
		value = r.capture(n.body, &scope{outer: s})
	} else {
		value = r.eval(n.value, s)
	}
	switch target := n.target.(type) {
	case nil:
		r.write(r.text(value))
	case *nodes.Name:
		r.set(&s.Dict, target.Name.Val, value)
	case *nodes.GetAttribute:
		r.set(as[namespace](r.eval(target.Node, s), "a namespace").Dict, target.Attribute, value)
	default:
		fail("set needs a name, or an attribute of a namespace")
	}
}

// loopState is the variable "loop".
type loopState struct {
	items []any
	index int
}

func (r *run) loop(n *control.ForControlStructure, s *scope) jump {
	if n.Recursive {
		fail("recursive loops are not supported")
	}
	bind := func(item any) *scope {
		r.spend(8 * stepCost)
		inner := &scope{outer: s}
		if n.Value != "" {
			pair := r.items(item)
			if len(pair) != 2 {
				fail("cannot unpack %d values into 2 names", len(pair))
			}
			inner.Set(n.Value, pair[1])
			item = pair[0]
		}
		inner.Set(n.Key, item)
		return inner
	}
	items := r.items(r.eval(n.ObjectEvaluator, s))
	if n.IfCondition != nil {
		items = keep(items, func(item any) bool { return truth(r.eval(n.IfCondition, bind(item))) })
	}
	for i, item := range items {
		inner := bind(item)
		if inner.Set("loop", &loopState{items, i}); r.block(n.BodyWrapper.Nodes, inner) == breaking {
			break
		}
	}
	if len(items) == 0 && n.EmptyWrapper != nil {
		return r.block(n.EmptyWrapper.Nodes, &scope{outer: s})
	}
	return onward
}

func (l *loopState) attribute(name string) any {
	i, n := l.index, len(l.items)
	switch {
	case name == "index":
		return i + 1
	case name == "index0":
		return i
	case name == "revindex":
		return n - i
	case name == "revindex0":
		return n - i - 1
	case name == "first":
		return i == 0
	case name == "last":
		return i == n-1
	case name == "length":
		return n
	case name == "previtem" && i > 0:
		return l.items[i-1]
	case name == "nextitem" && i < n-1:
		return l.items[i+1]
	case name != "previtem" && name != "nextitem":
		fail("loop.%s is not supported", name)
	}
	return undefined(name)
}

func macro(m *nodes.Macro, home *scope) function {
	return func(r *run, a arguments) any {
		names := make([]string, len(m.Kwargs))
		for i, parameter := range m.Kwargs {
			names[i] = parameter.Key.Position().Val
		}
		r.spendEach(len(names)+8, len(names)+stepCost)
		inner := &scope{outer: home}
		for i, value := range a.bind(names...) {
			// gonja gives a parameter without a default a None at the parameter's own place.
			if p := m.Kwargs[i]; value == absent && p.Value.Position() != p.Key.Position() {
				value = r.eval(p.Value, inner)
			} else if value == absent {
				value = undefined(names[i])
			}
			inner.Set(names[i], value)
		}
		return r.capture(m.Wrapper, inner)
	}
}
