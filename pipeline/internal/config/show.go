package config

import (
	"bytes"
	"crypto/sha256"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/flow/flow/internal/redact"
)

// shown is the scalar as it may be printed or saved. The environment may hold a secret, so what
// came from there stays a reference.
func (n *Node) shown() string {
	if n.Masked != "" {
		return redact.URLs(n.Masked)
	}
	return redact.URLs(n.Text)
}

func (n *Node) fromEnv() bool { return n.any(func(v *Node) bool { return v.Masked != "" }) }

// Mask takes what the environment gave this value out of a message about it. A short text is no
// secret, and would match by chance.
func (n *Node) Mask(message string) string {
	n.any(func(v *Node) bool {
		if v.Masked != "" && len(v.Text) >= 8 {
			message = strings.ReplaceAll(message, v.Text, v.Masked)
		}
		return false
	})
	return message
}

// YAML writes the value out again, without secrets.
func (n *Node) YAML() ([]byte, error) {
	var out bytes.Buffer
	enc := yaml.NewEncoder(&out)
	enc.SetIndent(2)
	if err := enc.Encode(n.yaml(0)); err != nil {
		return nil, err
	}
	err := enc.Close()
	return out.Bytes(), err
}

func (n *Node) yaml(depth int) *yaml.Node {
	y := &yaml.Node{Kind: yaml.ScalarNode, Value: "null"}
	switch n.Shape {
	case Scalar:
		y.Value = n.shown()
		if n.Masked == "" {
			y.Value = escape(y.Value)
		}
		if n.Quoted || y.ShortTag() == "!!null" {
			y.Style = yaml.DoubleQuotedStyle
		}
	case List:
		y = &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
		for _, item := range n.Items {
			y.Content = append(y.Content, item.yaml(depth+1))
		}
	case Map:
		y = &yaml.Node{Kind: yaml.MappingNode}
		if depth > 2 {
			y.Style = yaml.FlowStyle
		}
		for _, e := range n.Entries {
			if e.Value.Shape != Null || depth > 2 {
				key := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: e.Key}
				if e.Key == "<<" { // which would be read as a merge
					key.Style = yaml.DoubleQuotedStyle
				}
				y.Content = append(y.Content, key, e.Value.yaml(depth+1))
			}
		}
	}
	return y
}

// Setting is one key's value in a canonical form that is safe to print and to save.
type Setting struct {
	Key, Value string
	// NoKey and Free come from the `flow` tags of the key or of a block around it.
	NoKey, Free bool
}

// Settings lists the keys of the decoded struct v whose values differ from those of defaults. A new
// key therefore changes no cache key and blocks no resume until someone uses it.
func Settings(v, defaults reflect.Value, n *Node) []Setting {
	var all []Setting
	for _, f := range Fields(v.Type()) {
		value, usual := v.FieldByIndex(f.Index), defaults.FieldByIndex(f.Index)
		if reflect.DeepEqual(value.Interface(), usual.Interface()) {
			continue
		}
		found := []Setting{{Value: canonical(value, n.Get(f.Key), f.Has("nokey"))}}
		if IsBlock(f.Type) {
			found = nil
			if f.Type.Kind() == reflect.Pointer {
				if usual.IsNil() {
					found, usual = []Setting{{Value: "on"}}, NewBlock(f.Type.Elem())
				}
				value, usual = value.Elem(), usual.Elem()
			}
			found = append(found, Settings(value, usual, n.Get(f.Key))...)
		}
		for _, s := range found {
			key := strings.TrimSuffix(f.Key+"."+s.Key, ".")
			all = append(all, Setting{key, s.Value, s.NoKey || f.Has("nokey"), s.Free || f.Has("free")})
		}
	}
	return all
}

// canonical writes a value as JSON. A value that may hold a secret becomes a digest, which still
// tells two values apart. Where a location's credentials do not decide results, they are dropped,
// so that a renewed link is the same setting.
func canonical(v reflect.Value, n *Node, location bool) string {
	text := Show(v)
	if n != nil && opaque(v.Type(), 0) {
		text = Show(reflect.ValueOf([]any{n.Plain()}))
		text = text[1 : len(text)-1]
	}
	public := redact.URLs(text)
	if location {
		text = public
	}
	if public != text || n != nil && n.fromEnv() && strings.Contains(text, `"`) {
		return fmt.Sprintf("(hidden, digest %.6x)", sha256.Sum256([]byte(text)))
	}
	return text
}

// opaque reports whether JSON could write two different values of the type alike: it reads itself
// from a text that it cannot write back, or has a key that JSON leaves out.
func opaque(t reflect.Type, depth int) bool {
	switch kind := t.Kind(); {
	case depth > maxDepth:
		return true
	case kind == reflect.Pointer, kind == reflect.Slice && !isText(t), kind == reflect.Array && !isText(t), kind == reflect.Map && !isText(t):
		return opaque(t.Elem(), depth+1)
	case isText(t):
		return !t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
	case kind == reflect.Struct:
		return slices.ContainsFunc(Fields(t), func(f Field) bool { return f.Tag.Get("json") == "-" || opaque(f.Type, depth+1) })
	}
	return false
}

// Show writes a Go value as JSON on one line.
func Show(v reflect.Value) string {
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	if enc.Encode(v.Interface()) != nil {
		return fmt.Sprint(v.Interface())
	}
	return strings.TrimSpace(out.String())
}
