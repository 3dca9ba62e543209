package pipeline

import (
	"fmt"
	"iter"
	"reflect"
	"slices"

	"github.com/flow/flow/pipeline/internal/config"
)

// Check is what a stage's Checker works with.
type Check struct {
	node  *node
	graph *Graph
	ps    *config.Problems
}

// Errorf reports a fault at a key, which may be dotted, or at the stage if key is empty.
func (c *Check) Errorf(key, format string, args ...any) {
	c.node.problem(c.ps, key, fmt.Sprintf(format, args...))
}

// Given reports whether the graph sets a key, which may be dotted.
func (c *Check) Given(key string) bool {
	_, given := c.node.keys.Find(key)
	return given
}

// Feeds reports whether a stage of the given kind is downstream of this one.
func (c *Check) Feeds(kind string) bool { return feeds(c.graph.nodes, c.node, kind) }

// Anywhere returns the graph's first stage of the given kind, or nil. Only its keys are filled in.
func (c *Check) Anywhere(kind string) Stage {
	if names := c.graph.Stages(kind); len(names) > 0 {
		return c.graph.find(names[0]).stage
	}
	return nil
}

// Earlier yields the name and the stage of each of the given kind that the file lists before this
// one. Only their keys are filled in.
func (c *Check) Earlier(kind string) iter.Seq2[string, Stage] {
	return func(yield func(string, Stage) bool) {
		for _, n := range c.graph.nodes {
			if n == c.node || n.kind.name == kind && !yield(n.name, n.stage) {
				return
			}
		}
	}
}

// Claim reserves something that only one stage of the graph may have, such as a folder. It returns
// the name of the stage that has it already, or "".
func (c *Check) Claim(what string) string {
	owner, taken := c.graph.claims[what]
	if !taken {
		c.graph.claims[what] = c.node.name
	}
	return owner
}

// Sends states the item type of the outputs tagged `flow:"same"`, for a stage with no input.
func (c *Check) Sends(example any) { c.node.sends = reflect.TypeOf(example) }

func (n *node) problem(ps *config.Problems, key, text string) {
	pos, label := n.pos, n.name
	if key != "" {
		label += "." + key
		if at, _ := n.keys.Find(key); at != n.keys {
			pos, text = at.Pos, at.Mask(text)
		}
	}
	ps.Add(pos, "%s: %s", label, text)
}

// feeds goes by the names in the graph, so it also works before the ports are wired.
func feeds(nodes []*node, from *node, kind string) bool {
	reached := []*node{from}
	for i := 0; i < len(reached); i++ {
		for _, n := range nodes {
			if !slices.Contains(reached, n) && slices.ContainsFunc(n.refs, func(r reference) bool { return r.stage() == reached[i].name }) {
				if n.kind.name == kind {
					return true
				}
				reached = append(reached, n)
			}
		}
	}
	return false
}
