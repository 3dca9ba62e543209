package jinja

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/nikolalohinski/gonja/v2/nodes"
)

func (r *run) eval(node nodes.Node, s *scope) any {
	r.enter()
	defer r.leave()
	switch n := node.(type) {
	case *nodes.None:
		return nil
	case *nodes.Bool:
		return n.Val
	case *nodes.Integer:
		return number(n.Val)
	case *nodes.String:
		return n.Val
	case *nodes.List:
		return r.evalAll(n.Val, s)
	case *nodes.Tuple:
		return r.evalAll(n.Val, s)
	case *nodes.Dict:
		d := &Dict{}
		for _, pair := range n.Pairs {
			r.set(d, as[string](r.eval(pair.Key, s), "a string for a key"), r.eval(pair.Value, s))
		}
		return d
	case *nodes.Name:
		return r.lookup(s, n.Name.Val)
	case *nodes.GetAttribute:
		if n.Attribute == "" {
			return r.item(r.eval(n.Node, s), n.Index)
		}
		return r.item(r.eval(n.Node, s), n.Attribute)
	case *nodes.GetItem:
		return r.item(r.eval(n.Node, s), r.eval(n.Arg, s))
	case *nodes.GetSlice:
		return r.slice(n, s)
	case *nodes.Negation:
		return !truth(r.eval(n.Term, s))
	case *nodes.UnaryExpression:
		if n.Negative {
			return -integer(r.eval(n.Term, s))
		}
		return integer(r.eval(n.Term, s))
	case *nodes.BinaryExpression:
		operator, left := n.Operator.Token.Val, r.eval(n.Left, s)
		if operator != "and" && operator != "or" {
			return r.binary(operator, left, r.eval(n.Right, s))
		}
		if truth(left) == (operator == "or") {
			return left
		}
		return r.eval(n.Right, s)
	case *nodes.FilteredExpression:
		value := r.eval(n.Expression, s)
		for _, f := range n.Filters {
			value = r.filter(f.Name, value, r.arguments(f.Args, f.Kwargs, s))
		}
		return value
	case *nodes.Call:
		return r.call(n, s)
	case *nodes.Float:
		fail("fractions are not supported")
	}
	panic(failure("an expression is unfinished"))
}

func (r *run) evalAll(list []nodes.Expression, s *scope) []any {
	values := make([]any, len(list))
	for i, node := range list {
		values[i] = r.eval(node, s)
	}
	return values
}

type arguments struct {
	list  []any
	named Dict
}

// absent stands for an argument that was not given.
const absent = undefined("an argument")

// bind returns the value of each parameter, or absent.
func (a arguments) bind(names ...string) []any {
	if len(a.list) > len(names) {
		fail("%d arguments where at most %d are supported", len(a.list), len(names))
	}
	values := append(slices.Clip(a.list), slices.Repeat([]any{absent}, len(names)-len(a.list))...)
	for i, key := range a.named.keys {
		at := slices.Index(names, key)
		if at < len(a.list) {
			fail("the argument %q is given twice or not supported", key)
		}
		values[at] = a.named.values[i]
	}
	return values
}

func (r *run) arguments(list []nodes.Expression, named map[string]nodes.Expression, s *scope) arguments {
	a := arguments{list: r.evalAll(list, s)}
	if len(named) == 0 {
		return a
	}
	for _, key := range slices.SortedFunc(maps.Keys(named), func(a, b string) int {
		return cmp.Compare(named[a].Position().Pos, named[b].Position().Pos)
	}) {
		r.set(&a.named, key, r.eval(named[key], s))
	}
	return a
}

func (r *run) call(n *nodes.Call, s *scope) any {
	var callee any
	switch f := n.Func.(type) {
	case *nodes.GetAttribute:
		return r.method(r.eval(f.Node, s), f.Attribute, r.arguments(n.Args, n.Kwargs, s))
	case *nodes.Name:
		switch {
		case f.Name.Val != inlineIf:
			callee = r.lookup(s, f.Name.Val)
		case len(n.Args) < 2 || len(n.Args) > 3:
			fail("an inline if is malformed")
		case truth(r.eval(n.Args[1], s)):
			return r.eval(n.Args[0], s)
		case len(n.Args) == 3:
			return r.eval(n.Args[2], s)
		default:
			return undefined("an inline if without else")
		}
	default:
		callee = r.eval(f, s)
	}
	return as[function](callee, "a function")(r, r.arguments(n.Args, n.Kwargs, s))
}

// item is both a.b and a[b], which Jinja hardly tells apart.
func (r *run) item(of, key any) any {
	name, named := key.(string)
	switch v := of.(type) {
	case undefined:
		fail("%s", describe(v))
	case namespace:
		return r.item(v.Dict, key)
	case *loopState:
		return v.attribute(name)
	case *Dict:
		r.spendEach(len(v.keys), len(name)+1)
		if value, ok := v.get(name); ok && named {
			return value
		}
	case []any, string:
		if i, ok := key.(int); ok {
			items := r.items(v)
			if i >= -len(items) && i < len(items) {
				return items[(i+len(items))%len(items)]
			}
		}
	}
	return undefined(cmp.Or(name, "an item"))
}

func (r *run) slice(n *nodes.GetSlice, s *scope) any {
	of := r.eval(n.Node, s)
	text, isText := of.(string)
	if isText {
		r.spendEach(len(text), 8)
		return string(sliced(r, []rune(text), n, s))
	}
	return sliced(r, as[[]any](of, "a list or a string"), n, s)
}

func sliced[T any](r *run, items []T, n *nodes.GetSlice, s *scope) []T {
	bound := func(node nodes.Node) (int, bool) {
		if node != nil {
			if value := r.eval(node, s); value != nil {
				return integer(value), true
			}
		}
		return 1, false
	}
	step, _ := bound(n.Step)
	low, high := 0, len(items)
	ends := [2]int{low, high}
	if step == 0 {
		fail("a slice cannot have a step of 0")
	} else if step < 0 {
		low, high = -1, high-1
		ends = [2]int{high, low}
	}
	for i, node := range []nodes.Node{n.Start, n.End} {
		if at, given := bound(node); given {
			if at < 0 {
				at += len(items)
			}
			ends[i] = max(low, min(at, high))
		}
	}
	if step == 1 {
		return items[ends[0]:max(ends[0], ends[1])]
	}
	r.spendEach(len(items), stepCost)
	var out []T
	for i := ends[0]; step > 0 && i < ends[1] || step < 0 && i > ends[1]; i += step {
		out = append(out, items[i])
	}
	return out
}

func (r *run) binary(operator string, left, right any) any {
	switch operator {
	case "==", "!=":
		return r.equal(left, right) == (operator == "==")
	case "in", "not in":
		return r.contains(right, left) == (operator == "in")
	case "<", "<=", ">", ">=":
		order := r.compare(left, right)
		return order == 0 && len(operator) == 2 || order < 0 && operator[0] == '<' || order > 0 && operator[0] == '>'
	case "~":
		operator, left, right = "+", r.text(left), r.text(right)
	}
	if _, isText := right.(string); isText && operator == "*" {
		left, right = right, left
	}
	switch a := left.(type) {
	case string:
		switch operator {
		case "+":
			b := as[string](right, "a string to add to a string")
			r.spend(len(a) + len(b))
			return a + b
		case "*":
			times := max(0, integer(right))
			r.spendEach(times, len(a))
			return strings.Repeat(a, times)
		}
		fail("the operator %s is not supported for strings", operator)
	case []any:
		if operator == "+" {
			b := as[[]any](right, "a list to add to a list")
			r.spendEach(len(a)+len(b), stepCost)
			return slices.Concat(a, b)
		}
	}
	return number(arithmetic(operator, integer(left), integer(right)))
}

func arithmetic(operator string, a, b int) int {
	switch operator {
	case "+":
		return a + b
	case "-":
		return a - b
	case "*":
		return a * b
	case "%", "//":
		if b == 0 {
			fail("division by zero")
		}
		rest := (a%b + b) % b
		if operator == "%" {
			return rest
		}
		return (a - rest) / b
	}
	panic(failure("the operator " + operator + " is not supported"))
}
