package config

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/flow/flow/internal/suggest"
)

// unresolved marks a value whose var was reported, so that decoding does not report it again.
const unresolved Shape = -1

// Expand replaces ${x} and ${env:X} throughout the graph and removes its vars. It returns the names
// of the vars that were read.
func Expand(root *Node, ps *Problems) map[string]bool {
	x := expander{vars: root.Get("vars"), byName: map[string]*Node{}, used: map[string]bool{}, ps: ps}
	if x.vars != nil && x.vars.Shape != Map && x.vars.Shape != Null {
		ps.Add(x.vars.Pos, "vars: want a map, got %s", x.vars.describe())
	}
	if x.vars != nil {
		for _, e := range x.vars.Entries {
			x.byName[e.Key] = e.Value
		}
	}
	root.remove("vars")
	*root = *x.expand(root)
	return x.used
}

type expander struct {
	vars   *Node
	byName map[string]*Node
	used   map[string]bool
	open   []string
	nodes  int
	bytes  int
	ps     *Problems
}

var reference = regexp.MustCompile(`\$\$\{|\$\{[^{}]*\}?`)

func (x *expander) expand(n *Node) *Node {
	x.nodes++
	x.bytes += len(n.Text)
	if x.nodes > 2*maxNodes || x.bytes > 4*maxFileBytes {
		x.ps.Add(Pos{File: n.Pos.File}, "the vars expand past the limit of %d values or 64 MiB", maxNodes)
		return &Node{Pos: n.Pos, Shape: unresolved}
	}
	if n.Shape == Scalar {
		return x.scalar(n)
	}
	out := &Node{Pos: n.Pos, Shape: n.Shape, Typed: n.Typed}
	for _, item := range n.Items {
		out.Items = append(out.Items, x.expand(item))
	}
	for _, e := range n.Entries {
		out.Entries = append(out.Entries, Entry{e.Key, e.Pos, x.expand(e.Value)})
	}
	if n.Under == nil {
		return out
	}
	under := x.expand(n.Under)
	if under.Reported() {
		return under
	}
	holder := Node{Shape: Map, Entries: []Entry{{Value: under}}}
	mergeEntry(&holder, Entry{Value: out})
	return holder.Entries[0].Value
}

func (x *expander) scalar(n *Node) *Node {
	var text, masked strings.Builder
	end, secret := 0, false
	for _, m := range reference.FindAllStringIndex(n.Text, -1) {
		ref := n.Text[m[0]:m[1]]
		value := x.resolve(ref, n.Pos)
		switch {
		case value.Shape == unresolved, len(ref) == len(n.Text):
			return value
		case value.Shape != Scalar:
			x.ps.Add(n.Pos, "%s holds %s, which cannot be part of a text", ref, value.describe())
			return &Node{Pos: n.Pos, Shape: unresolved}
		}
		text.WriteString(n.Text[end:m[0]] + value.Text)
		masked.WriteString(n.Text[end:m[0]] + cmp.Or(value.Masked, escape(value.Text)))
		end, secret = m[1], secret || value.Masked != ""
	}
	out := *n
	out.Text = text.String() + n.Text[end:]
	if end > 0 {
		x.bytes += len(out.Text)
	}
	if secret {
		out.Masked = masked.String() + n.Text[end:]
	}
	return &out
}

func (x *expander) resolve(ref string, pos Pos) *Node {
	if ref == "$${" {
		return &Node{Pos: pos, Shape: Scalar, Text: "${"}
	}
	name, closed := strings.CutSuffix(ref[2:], "}")
	env, isEnv := strings.CutPrefix(name, "env:")
	switch {
	case !closed:
		x.ps.Add(pos, "%q has no closing brace; write $${ for a literal ${", ref)
	case isEnv:
		if text, ok := os.LookupEnv(env); ok {
			x.bytes += len(text)
			return &Node{Pos: pos, Shape: Scalar, Text: text, Masked: ref}
		}
		x.ps.Add(pos, "the environment variable %s is not set", env)
	case x.byName[name] == nil:
		if len(*x.ps) >= maxProblems {
			break
		}
		fix := suggest.Fix(name, x.vars.Keys())
		if _, set := os.LookupEnv(name); set {
			fix = "write ${env:" + name + "} to read the environment"
		}
		x.ps.Add(pos, "unknown var %q; %s", name, fix)
	case slices.Contains(x.open, name) || len(x.open) > maxDepth:
		x.ps.Add(pos, "the vars form a cycle: %s -> %s", strings.Join(x.open, " -> "), name)
		x.nodes += maxNodes / 100 // Cycles can branch without end; let the limit stop them early.
	default:
		x.used[name] = true
		x.open = append(x.open, name)
		defer func() { x.open = x.open[:len(x.open)-1] }()
		return x.expand(x.byName[name])
	}
	return &Node{Pos: pos, Shape: unresolved}
}

// Reported says whether the value is missing because of a fault that is already in the problems.
func (n *Node) Reported() bool { return n.Shape == unresolved }

// Incomplete is Reported for the value and all that it holds.
func (n *Node) Incomplete() bool { return n.any((*Node).Reported) }

func escape(text string) string { return strings.ReplaceAll(text, "${", "$${") }
