package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/flow/flow/internal/redact"
	"github.com/flow/flow/internal/suggest"
)

// mergeGraph lays one graph over another. A var is replaced whole, and may be null.
func mergeGraph(base, over *Node, ps *Problems) {
	for _, e := range over.Entries {
		old := base.Get(e.Key)
		switch maps := old != nil && old.Shape == Map && e.Value.Shape == Map; {
		case maps && e.Key == "vars":
			for _, v := range e.Value.Entries {
				old.put(v)
			}
		case maps && e.Key == "stages":
			for _, stage := range e.Value.Entries {
				mergeStage(old, stage, ps)
			}
		case e.Value.Shape == Null && (e.Key == "vars" || e.Key == "stages"):
			// A heading with nothing under it, as when its lines are commented out.
		default:
			mergeEntry(base, e)
		}
	}
}

// mergeStage keeps only the input of a stage whose kind changes.
func mergeStage(stages *Node, e Entry, ps *Problems) {
	old, use := stages.Get(e.Key), e.Value.Get("use")
	if old == nil && e.Value.Shape == Null {
		ps.Add(e.Pos, "null removes a stage, but the graph that this one extends has no %q; %s", e.Key, suggest.Fix(e.Key, stages.Keys()))
		return
	}
	if e.Value.Shape == Null {
		stages.remove(e.Key)
		return
	}
	if old != nil && use != nil && use.Shape == Scalar {
		kind := e.Key
		if was := old.Get("use"); was != nil {
			kind = was.Text
		}
		if kind != use.Text {
			old.Entries = slices.DeleteFunc(old.Entries, func(key Entry) bool { return key.Key != "in" })
		}
	}
	mergeEntry(stages, e)
}

func mergeEntry(parent *Node, e Entry) {
	old, over := parent.Get(e.Key), e.Value
	switch {
	case old == nil || old.Shape == Null:
		// A null with nothing to remove stays, so that a mistyped name is still reported.
		parent.put(e)
	case over.Shape == Null && parent.Under == nil:
		parent.remove(e.Key)
	case over.Shape == Map && old.Shape == Map && !changesType(old, over):
		for _, inner := range over.Entries {
			mergeEntry(old, inner)
		}
	case over.Shape == Map && old.Shape != Map:
		over.Under = old
		parent.put(e)
	case over.Shape == Scalar && old.Get("type") != nil && old.Get("type").Text == over.Text:
	default:
		parent.put(e)
	}
}

func changesType(old, over *Node) bool {
	a, b := cmp.Or(old.Get("type"), old.Under), over.Get("type")
	return a != nil && b != nil && b.Shape != Null && a.Text != b.Text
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
	case len(path) == 1 && vars.Get(first) != nil:
		vars.put(Entry{first, pos, value})
		return first
	case len(path) == 1 && (first == "name" || first == "seed"):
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
			if value.Shape == Null && depth > 1 && child == nil && parent.Under == nil {
				return ""
			}
			block := &Node{Pos: pos, Shape: Map}
			if child != nil && child.Shape != Null {
				block.Under = child
			}
			child = block
			parent.put(Entry{name, pos, child})
		}
		parent = child
	}
	if e := (Entry{path[len(path)-1], pos, value}); parent != stages {
		mergeEntry(parent, e)
	} else if stages.Get(e.Key) == nil && value.Shape == Null {
		ps.Add(pos, "the graph has no stage %q; %s", e.Key, suggest.Fix(e.Key, stages.Keys()))
	} else {
		mergeStage(stages, e, ps)
	}
	return ""
}

// flagValue reads a list, a map, a quoted string or null as YAML. Anything else is taken as typed,
// so that globs and prompts need no second layer of quotes.
func flagValue(text string, pos Pos) *Node {
	if text == "null" || text != "" && strings.ContainsRune(`[{"'`, rune(text[0])) {
		var ignored Problems
		if n := Parse(pos.File, []byte(text), &ignored); len(ignored) == 0 {
			if n.moveTo(pos); (n.Shape == List || n.Shape == Map) && !strings.Contains(text, "${") {
				n.Typed = text
			}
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
