package config

import (
	"encoding"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/flow/flow/internal/suggest"
)

// Decode fills target, which holds the defaults, from n. Messages start with path. Keys in others
// belong to the caller: they are passed over, and offered as corrections.
func Decode(n *Node, target reflect.Value, path string, ps *Problems, others ...string) {
	d := decoder{ps}
	if len(others) > 0 {
		d.block(n, target, path, others)
	} else {
		d.value(n, target, path, Field{})
	}
}

type decoder struct{ ps *Problems }

func (d decoder) mismatch(n *Node, v reflect.Value, path string) {
	d.ps.Add(n.Pos, "%s: want %s, got %s", path, TypeName(v.Type()), n.describe())
}

func (d decoder) value(n *Node, v reflect.Value, path string, f Field) {
	if n.Typed != "" && (v.Kind() == reflect.String || isText(v.Type())) {
		*n = Node{Pos: n.Pos, Shape: Scalar, Text: n.Typed, Quoted: true}
	}
	switch kind := v.Kind(); {
	case n.Reported():
	case kind == reflect.Interface:
		if plain := n.Plain(); plain != nil {
			v.Set(reflect.ValueOf(plain))
		}
	case n.Shape == Null:
		d.mismatch(n, v, path)
	case kind == reflect.Pointer:
		fresh := NewBlock(v.Type().Elem())
		if !v.IsNil() {
			fresh.Elem().Set(v.Elem())
		}
		d.value(n, fresh.Elem(), path, f)
		v.Set(fresh)
	case isText(v.Type()):
		if n.Shape != Scalar {
			d.mismatch(n, v, path)
		} else if err := v.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(n.Text)); err != nil {
			d.ps.Add(n.Pos, "%s: %s", path, n.Mask(err.Error()))
		}
	case kind == reflect.Struct:
		d.block(n, v, path, nil)
	case kind == reflect.Slice, kind == reflect.Array:
		d.list(n, v, path, f)
	case kind == reflect.Map:
		d.mapping(n, v, path, f)
	case n.Shape != Scalar || !setScalar(v, n.Text):
		d.mismatch(n, v, path)
	default:
		d.limits(n, v, path, f)
	}
}

func (d decoder) block(n *Node, v reflect.Value, path string, others []string) {
	fields := Fields(v.Type())
	keys := slices.Clone(others)
	for _, f := range fields {
		keys = append(keys, f.Key)
	}
	if n.Shape == Scalar && slices.Contains(keys, "type") {
		*n = Node{Pos: n.Pos, Shape: Map, Entries: []Entry{{"type", n.Pos, new(*n)}}}
	}
	if n.Shape != Map {
		d.mismatch(n, v, path)
		return
	}
	// `optimizer: adamw` is short for `optimizer: {type: adamw}`, also under another graph's keys.
	if short := n.Under; short != nil && short.Shape == Scalar && slices.Contains(keys, "type") && n.Get("type") == nil {
		n.put(Entry{"type", short.Pos, short})
	}
	for _, e := range n.Entries {
		if !slices.Contains(keys, e.Key) {
			d.ps.Add(e.Pos, "%sunknown key %q; %s", prefix(path, ": "), e.Key, fixKey(e, keys))
		}
	}
	for _, f := range fields {
		if value, given := n.Find(f.Key); given {
			d.value(value, v.FieldByIndex(f.Index), prefix(path, ".")+f.Key, f)
		} else if f.Has("required") {
			d.ps.Add(n.Pos, "%sthe key %q is missing: %s", prefix(path, ": "), f.Key, f.Tag.Get("help"))
		}
	}
}

func fixKey(e Entry, keys []string) string {
	if key, value, ok := strings.Cut(e.Key, ":"); ok && e.Value.Shape == Null {
		return fmt.Sprintf("put a space after the colon: %s: %s", key, value)
	}
	return suggest.Fix(e.Key, keys)
}

func prefix(path, separator string) string {
	if path == "" {
		return ""
	}
	return path + separator
}

// list takes a single value as a list of one.
func (d decoder) list(n *Node, v reflect.Value, path string, f Field) {
	items := n.Items
	if n.Shape != List {
		items = []*Node{n}
	}
	if v.Kind() == reflect.Slice {
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	} else if len(items) != v.Len() {
		d.ps.Add(n.Pos, "%s: want a list of %d values, got %d", path, v.Len(), len(items))
		return
	}
	for i, item := range items {
		d.value(item, v.Index(i), path, f)
	}
}

// mapping takes a name, or a list of names, as a map from each to the zero value.
func (d decoder) mapping(n *Node, v reflect.Value, path string, f Field) {
	m := reflect.MakeMap(v.Type())
	elem := v.Type().Elem()
	if n.Shape != Map {
		if elem.Kind() != reflect.String {
			d.mismatch(n, v, path)
			return
		}
		var names []string
		d.list(n, reflect.ValueOf(&names).Elem(), path, Field{})
		for _, name := range names {
			m.SetMapIndex(reflect.ValueOf(name), reflect.Zero(elem))
		}
	}
	if n.Under != nil && elem.Kind() == reflect.String {
		d.ps.Add(n.Pos, "%s: cannot merge a map into the names at %s; write both as maps, or both as lists", path, n.Under.Pos)
	}
	for _, e := range n.Entries {
		value := reflect.New(elem).Elem()
		if e.Value.Shape == Null && elem.Kind() != reflect.Interface {
			continue
		}
		d.value(e.Value, value, path+"."+e.Key, f)
		m.SetMapIndex(reflect.ValueOf(e.Key), value)
	}
	v.Set(m)
}

func (d decoder) limits(n *Node, v reflect.Value, path string, f Field) {
	if v.Kind() == reflect.String {
		if choices := f.Choices(); choices != nil && !slices.Contains(choices, v.String()) {
			d.ps.Add(n.Pos, "%s: unknown value %s; %s", path, n.describe(), suggest.Fix(v.String(), choices))
		} else if f.Has("required") && v.String() == "" {
			d.ps.Add(n.Pos, "%s: is empty: %s", path, f.Tag.Get("help"))
		}
		return
	}
	x, _ := parseNumber(n.Text)
	if least, ok := parseNumber(f.Tag.Get("min")); ok && x < least {
		d.ps.Add(n.Pos, "%s: %s is too small; the least is %s", path, n.Text, f.Tag.Get("min"))
	}
	if most, ok := parseNumber(f.Tag.Get("max")); ok && x > most {
		d.ps.Add(n.Pos, "%s: %s is too large; the most is %s", path, n.Text, f.Tag.Get("max"))
	}
}

func setScalar(v reflect.Value, text string) bool {
	switch {
	case v.Kind() == reflect.String:
		v.SetString(text)
		return true
	case v.Kind() == reflect.Bool:
		word := strings.ToLower(text)
		v.SetBool(word == "true" || word == "yes" || word == "on")
		return v.Bool() || word == "false" || word == "no" || word == "off"
	case v.CanFloat():
		x, ok := parseNumber(text)
		v.SetFloat(x)
		return ok && !v.OverflowFloat(x)
	case v.CanInt():
		i, ok := parseWhole(text)
		v.SetInt(i)
		return ok && !v.OverflowInt(i)
	case v.CanUint():
		i, ok := parseWhole(text)
		v.SetUint(uint64(i))
		return ok && i >= 0 && !v.OverflowUint(uint64(i))
	}
	return false
}

func parseNumber(text string) (float64, bool) {
	x, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	return x, err == nil && !math.IsNaN(x) && !math.IsInf(x, 0)
}

// parseWhole also takes 1e4 and 10_000, as people write step counts.
func parseWhole(text string) (int64, bool) {
	if i, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64); err == nil {
		return i, true
	}
	x, ok := parseNumber(text)
	return int64(x), ok && x == math.Trunc(x) && math.Abs(x) <= 1<<53
}

// Plain returns the value as nil, bool, int64, float64, string, []any or map[string]any.
func (n *Node) Plain() any {
	switch n.Shape {
	case Scalar:
		if n.Quoted {
			return n.Text
		} else if word := strings.ToLower(n.Text); word == "true" || word == "false" {
			return word == "true"
		} else if i, err := strconv.ParseInt(n.Text, 10, 64); err == nil {
			return i
		} else if x, ok := parseNumber(n.Text); ok && !strings.Contains(n.Text, "_") {
			return x
		}
		return n.Text
	case List:
		list := make([]any, len(n.Items))
		for i, item := range n.Items {
			list[i] = item.Plain()
		}
		return list
	case Map:
		m := make(map[string]any, len(n.Entries))
		for _, e := range n.Entries {
			m[e.Key] = e.Value.Plain()
		}
		return m
	}
	return nil
}
