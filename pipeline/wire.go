package pipeline

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/flow/flow/internal/suggest"
	"github.com/flow/flow/pipeline/internal/config"
)

// input is a field of a stage that holds one In, or a slice of them.
type input struct {
	key                        string
	field                      reflect.Value
	item                       reflect.Type
	many, optional, lazy, free bool
}

// reference is one "stage" or "stage.port" that the graph gives for an input.
type reference struct {
	input input
	inlet inlet
	text  string
	pos   config.Pos
}

func (r reference) stage() string {
	stage, _, _ := strings.Cut(r.text, ".")
	return stage
}

func inputsOf(stage reflect.Value) []input {
	var inputs []input
	for _, f := range reflect.VisibleFields(stage.Type()) {
		t, many := f.Type, f.Type.Kind() == reflect.Slice
		if many {
			t = t.Elem()
		}
		if in, ok := reflect.New(t).Interface().(inlet); ok && f.IsExported() {
			flags := config.Field{Tag: f.Tag}
			inputs = append(inputs, input{
				key: cmp.Or(f.Tag.Get("port"), "in"), field: stage.FieldByIndex(f.Index), item: in.itemType(),
				many: many, optional: flags.Has("optional"), lazy: flags.Has("lazy"), free: flags.Has("free"),
			})
		}
	}
	return inputs
}

func (n *node) readReferences(ps *config.Problems) {
	for _, in := range inputsOf(n.value) {
		value, given := n.keys.Find(in.key)
		names := []*config.Node{value}
		if in.many && value.Shape == config.List {
			names = value.Items
		}
		if !given || len(names) == 0 {
			if !in.optional {
				ps.Add(n.pos, "%s: the key %q is missing: name the stage that gives it %s", n.name, in.key, typeName(in.item))
			}
			continue
		}
		if in.many {
			in.field.Set(reflect.MakeSlice(in.field.Type(), len(names), len(names)))
		}
		for i, name := range names {
			field := in.field
			if in.many {
				field = field.Index(i)
			}
			if name.Shape == config.Scalar {
				n.refs = append(n.refs, reference{in, field.Addr().Interface().(inlet), name.Text, name.Pos})
			} else if !name.Reported() {
				ps.Add(name.Pos, "%s.%s: want the name of one stage", n.name, in.key)
			}
		}
	}
}

// openOutputs runs after the stage's Checker, which may have named the ports of an Outs.
func (n *node) openOutputs() {
	open := func(name string, out outlet, same bool) {
		p := &port{node: n, name: name, item: out.itemType(), same: same}
		if same && len(n.inputs) > 0 {
			p.item = n.inputs[0].from.item
		} else if same {
			p.item = n.sends
		}
		out.open(p)
		n.outputs = append(n.outputs, p)
	}
	for _, f := range reflect.VisibleFields(n.value.Type()) {
		if !f.IsExported() {
			continue
		}
		field := n.value.FieldByIndex(f.Index)
		if out, ok := field.Addr().Interface().(outlet); ok {
			open(strings.ToLower(f.Name), out, config.Field{Tag: f.Tag}.Has("same"))
		} else if f.Type.Kind() == reflect.Map && reflect.PointerTo(f.Type.Elem()).Implements(reflect.TypeFor[outlet]()) {
			names := field.MapKeys()
			slices.SortFunc(names, func(a, b reflect.Value) int { return cmp.Compare(a.String(), b.String()) })
			for _, name := range names {
				out := reflect.New(f.Type.Elem())
				open(name.String(), out.Interface().(outlet), false)
				field.SetMapIndex(name, out.Elem())
			}
		}
	}
}

// wire connects the ports, and sorts the stages so that each follows its inputs.
func (g *Graph) wire(ps *config.Problems) {
	var sorted, path []*node
	var names []string
	for _, n := range g.nodes {
		names = append(names, n.name)
	}
	var visit func(n *node)
	visit = func(n *node) {
		if slices.Contains(sorted, n) {
			return
		}
		path = append(path, n)
		for _, r := range n.refs {
			from := g.find(r.stage())
			if from == nil {
				ps.Add(r.pos, "%s.%s: unknown stage %q; %s", n.name, r.input.key, r.stage(), suggest.Fix(r.stage(), names))
			} else if i := slices.Index(path, from); i >= 0 {
				cycle := []string{from.name}
				for _, m := range slices.Backward(path[i:]) {
					cycle = append(cycle, m.name)
				}
				ps.Add(r.pos, "%s.%s: the stages form a cycle: %s", n.name, r.input.key, strings.Join(cycle, " -> "))
			} else {
				visit(from)
				n.connect(r, from, ps)
			}
		}
		path = path[:len(path)-1]
		if n.stage != nil {
			n.openOutputs()
		}
		sorted = append(sorted, n)
	}
	for _, n := range g.nodes {
		visit(n)
	}
	g.nodes = sorted
}

// connect takes the port that is named, or else the only one whose type fits.
func (n *node) connect(r reference, from *node, ps *config.Problems) {
	_, portName, named := strings.Cut(r.text, ".")
	var all, offered []string
	var fitting []*port
	unsure := from.stage == nil || from.broken && (named || len(from.outputs) == 0)
	for _, p := range from.outputs {
		all = append(all, p.name)
		if named && p.name != portName {
			continue
		}
		if p.item == nil {
			unsure = true
		} else if offered = append(offered, typeName(p.item)); p.item.AssignableTo(r.input.item) {
			fitting = append(fitting, p)
		}
	}
	label := n.name + "." + r.input.key
	switch {
	case len(fitting) == 1:
		l := newLink(fitting[0], n, r.input.key)
		r.inlet.connect(l)
		n.inputs = append(n.inputs, l)
	case unsure && len(*ps) > 0: // The stage upstream has a fault of its own, already reported.
	case unsure:
		ps.Add(r.pos, "%s: %s has no input, so it has nothing to pass on", label, from.name)
	case len(fitting) > 1:
		ps.Add(r.pos, "%s: %s has several outputs; name one: %s.%s", label, from.name, from.name, strings.Join(all, " or "+from.name+"."))
	case len(all) == 0:
		ps.Add(r.pos, "%s: %s has no output", label, from.name)
	case len(offered) == 0:
		ps.Add(r.pos, "%s: %s has no output %q; %s", label, from.name, portName, suggest.Fix(portName, all))
	default:
		ps.Add(r.pos, "%s: %s takes %s, but %s gives %s", label, n.kind.name, typeName(r.input.item), r.text, strings.Join(slices.Compact(offered), " and "))
	}
}

// typeName words an item type for messages. A type can word itself with a PortName method, which
// is where it says what stage makes it.
func typeName(t reflect.Type) string {
	if t.Kind() == reflect.Interface {
		return "a " + strings.ToLower(cmp.Or(t.Name(), "stream")) + " of any kind"
	}
	if named, ok := reflect.Zero(t).Interface().(interface{ PortName() string }); ok {
		return named.PortName()
	}
	return t.String()
}
