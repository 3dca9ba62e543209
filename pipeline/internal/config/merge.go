package config

import (
	"slices"
	"strings"

	"github.com/flow/flow/internal/redact"
	"github.com/flow/flow/internal/suggest"
)

// mergeGraph lays one graph over another. A var is replaced whole, and may be null.
func mergeGraph(base, over *Node) {
	for _, e := range over.Entries {
		if vars := base.Get("vars"); e.Key == "vars" && vars != nil && vars.Shape == Map && e.Value.Shape == Map {
			for _, v := range e.Value.Entries {
				vars.put(v)
			}
		} else {
			mergeEntry(base, e)
		}
	}
}

func mergeEntry(parent *Node, e Entry) {
	old := parent.Get(e.Key)
	switch {
	case e.Value.Shape == Null && old != nil:
		parent.remove(e.Key)
	case e.Value.Shape == Map && old != nil && old.Shape == Map && !changesType(old, e.Value):
		for _, inner := range e.Value.Entries {
			mergeEntry(old, inner)
		}
	default:
		// A null with nothing to remove stays, so that a mistyped name is still reported.
		parent.put(e)
	}
}

func changesType(old, over *Node) bool {
	for _, key := range []string{"type", "use"} {
		if a, b := old.Get(key), over.Get(key); a != nil && b != nil && a.Text != b.Text {
			return true
		}
	}
	return false
}

// Set applies one KEY=VALUE override. It returns the var that it set, if it set one.
func Set(root *Node, assignment string, ps *Problems) (variable string) {
	pos := Pos{File: "--set " + redact.URLs(assignment)}
	key, text, ok := strings.Cut(assignment, "=")
	path := strings.Split(key, ".")
	if !ok || slices.Contains(path, "") {
		ps.Add(pos, "want KEY=VALUE, such as step.steps=10")
		return ""
	}
	value := flagValue(text, pos)
	vars, stages := root.Get("vars"), root.Get("stages")
	switch first := path[0]; {
	case len(path) == 2 && first == "vars" && vars.Get(path[1]) != nil:
		vars.put(Entry{path[1], pos, value})
		return path[1]
	case len(path) == 1 && (first == "name" || first == "seed"):
	case len(path) == 1 && vars.Get(first) != nil:
		vars.put(Entry{first, pos, value})
		return first
	case stages.Get(first) != nil:
		path = slices.Insert(path, 0, "stages")
	case first == "stages" && len(path) > 1:
	case len(path) == 1:
		ps.Add(pos, "the graph has no var %q; %s", first, suggest.Fix(first, append(vars.Keys(), "name", "seed")))
		return ""
	case first == "vars":
		ps.Add(pos, "the graph has no var %q; %s", path[1], suggest.Fix(path[1], vars.Keys()))
		return ""
	default:
		ps.Add(pos, "the graph has no stage %q; %s", first, suggest.Fix(first, stages.Keys()))
		return ""
	}
	parent := root
	for depth, name := range path[:len(path)-1] {
		child := parent.Get(name)
		if child == nil || child.Shape != Map {
			if value.Shape == Null && depth > 1 && child == nil {
				return ""
			}
			block := &Node{Pos: pos, Shape: Map}
			if child != nil && child.Shape == Scalar {
				// `optimizer: adamw` is short for `optimizer: {type: adamw}`.
				block.put(Entry{"type", child.Pos, child})
			}
			child = block
			parent.put(Entry{name, pos, child})
		}
		parent = child
	}
	mergeEntry(parent, Entry{path[len(path)-1], pos, value})
	return ""
}

// flagValue reads a list, a map, a quoted string or null as YAML. Anything else is taken as typed,
// so that globs and prompts need no second layer of quotes.
func flagValue(text string, pos Pos) *Node {
	if text == "null" || text != "" && strings.ContainsRune(`[{"'`, rune(text[0])) {
		var ignored Problems
		if n := Parse(pos.File, []byte(text), &ignored); len(ignored) == 0 {
			n.moveTo(pos)
			return n
		}
	}
	return &Node{Pos: pos, Shape: Scalar, Text: text}
}

func (n *Node) moveTo(pos Pos) {
	n.Pos = pos
	for _, item := range n.Items {
		item.moveTo(pos)
	}
	for i := range n.Entries {
		n.Entries[i].Pos = pos
		n.Entries[i].Value.moveTo(pos)
	}
}
