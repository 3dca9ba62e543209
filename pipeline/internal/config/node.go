// Package config turns graph files into Go values: it reads YAML, applies extends, overrides and
// vars, and decodes into tagged structs, keeping every value's place for error messages. It knows
// nothing of ports or of running.
package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/flow/flow/internal/redact"
)

// Pos is a place in a graph file, or the flag that a value came from, which has no line.
type Pos struct {
	File      string
	Line, Col int
}

func (p Pos) String() string {
	switch {
	case p.Line == 0:
		return p.File
	case p.Col == 0:
		return fmt.Sprintf("%s:%d", p.File, p.Line)
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Col)
}

// Shape says what a Node holds.
type Shape int

// The shapes of a Node.
const (
	Null Shape = iota
	Scalar
	List
	Map
)

// Node is a YAML value that remembers where it was written.
type Node struct {
	Pos     Pos
	Shape   Shape
	Text    string
	Quoted  bool
	Items   []*Node
	Entries []Entry
	// Masked is Text with ${env:X} left unexpanded. It is empty if the environment gave no part.
	Masked string
	// Under is a value of another shape that this map was laid over. Whether the two merge is known
	// only later: it may be a var that holds a map, or the short form of one.
	Under *Node
	// Typed is how a flag wrote a list or a map, for a key that takes a text such as [a-z] or {title}.
	Typed string
}

// Entry is one key of a map.
type Entry struct {
	Key   string
	Pos   Pos
	Value *Node
}

// Get returns the value of a key, or nil. It may be called on nil and on any shape.
func (n *Node) Get(key string) *Node {
	if i := n.index(key); i >= 0 {
		return n.Entries[i].Value
	}
	return nil
}

// Find follows a dotted path as far as it exists, and says whether that was to its end.
func (n *Node) Find(path string) (*Node, bool) {
	for key := range strings.SplitSeq(path, ".") {
		next := n.Get(key)
		if next == nil || next.Shape == Null {
			return n, false
		}
		n = next
	}
	return n, true
}

// Keys lists a map's keys in the order written.
func (n *Node) Keys() []string {
	var keys []string
	if n != nil {
		for _, e := range n.Entries {
			keys = append(keys, e.Key)
		}
	}
	return keys
}

// Clone returns a copy that shares nothing.
func (n *Node) Clone() *Node {
	c := *n
	c.Items, c.Entries = slices.Clone(n.Items), slices.Clone(n.Entries)
	if n.Under != nil {
		c.Under = n.Under.Clone()
	}
	for i, item := range c.Items {
		c.Items[i] = item.Clone()
	}
	for i, e := range c.Entries {
		c.Entries[i].Value = e.Value.Clone()
	}
	return &c
}

// any reports whether f holds for the value or for one inside it.
func (n *Node) any(f func(*Node) bool) bool {
	return f(n) || slices.ContainsFunc(n.Items, func(item *Node) bool { return item.any(f) }) ||
		slices.ContainsFunc(n.Entries, func(e Entry) bool { return e.Value.any(f) })
}

func (n *Node) index(key string) int {
	if n == nil {
		return -1
	}
	return slices.IndexFunc(n.Entries, func(e Entry) bool { return e.Key == key })
}

func (n *Node) put(e Entry) {
	if i := n.index(e.Key); i >= 0 {
		n.Entries[i] = e
	} else {
		n.Entries = append(n.Entries, e)
	}
}

func (n *Node) remove(key string) {
	if i := n.index(key); i >= 0 {
		n.Entries = slices.Delete(n.Entries, i, i+1)
	}
}

// describe names the value for "want X, got Y".
func (n *Node) describe() string {
	switch n.Shape {
	case Null:
		return "nothing"
	case List:
		return "a list"
	case Map:
		return "a map"
	}
	return fmt.Sprintf("%.80q", n.shown())
}

// Problem is one fault in a graph.
type Problem struct {
	Pos  Pos
	Text string
}

// Problems collects faults, so that all are reported at once.
type Problems []Problem

// Add records a fault.
func (ps *Problems) Add(pos Pos, format string, args ...any) {
	if len(*ps) >= maxProblems {
		return
	}
	if p := (Problem{pos, redact.URLs(fmt.Sprintf(format, args...))}); !slices.Contains(*ps, p) {
		*ps = append(*ps, p)
	}
}

// Lines returns the faults in the order of their places.
func (ps Problems) Lines() []string {
	sorted := slices.Clone(ps)
	slices.SortStableFunc(sorted, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Pos.File, b.Pos.File), a.Pos.Line-b.Pos.Line, a.Pos.Col-b.Pos.Col)
	})
	lines := make([]string, len(sorted))
	for i, p := range sorted {
		lines[i] = p.Pos.String() + ": " + p.Text
	}
	if len(lines) == maxProblems {
		lines = append(lines, fmt.Sprintf("only the first %d faults are listed", maxProblems))
	}
	return lines
}
