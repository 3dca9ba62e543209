package config

import (
	"encoding"
	"reflect"
	"slices"
	"strings"
)

// Field is one YAML key of a struct, as its tags describe it.
type Field struct {
	Key   string
	Index []int
	Type  reflect.Type
	Tag   reflect.StructTag
}

// Has reports whether the `flow` tag lists the flag.
func (f Field) Has(flag string) bool {
	return slices.Contains(strings.Split(f.Tag.Get("flow"), ","), flag)
}

// Choices lists the values that the `enum` tag allows.
func (f Field) Choices() []string {
	if enum := f.Tag.Get("enum"); enum != "" {
		return strings.Split(enum, ",")
	}
	return nil
}

// Fields lists the keys of a struct type: its fields with a `yaml` tag, embedded ones too.
func Fields(t reflect.Type) []Field {
	var fields []Field
	for _, f := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(f.Tag.Get("yaml"), ","); key != "" && key != "-" && f.IsExported() {
			fields = append(fields, Field{key, f.Index, f.Type, f.Tag})
		}
	}
	return fields
}

// IsBlock reports whether t is written as a map of fixed keys.
func IsBlock(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.Kind() == reflect.Struct && !isText(t)
}

func isText(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// NewBlock returns a pointer to a fresh value of an optional block, with its defaults.
func NewBlock(t reflect.Type) reflect.Value {
	v := reflect.New(t)
	if d, ok := v.Interface().(interface{ SetDefaults() }); ok {
		d.SetDefaults()
	}
	return v
}

// TypeName says in a user's words what a key of type t takes.
func TypeName(t reflect.Type) string {
	if isText(t) {
		return "text"
	}
	switch t.Kind() {
	case reflect.Pointer:
		return TypeName(t.Elem())
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "text"
	case reflect.Float32, reflect.Float64:
		return "a number"
	case reflect.Slice, reflect.Array:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "a map"
	case reflect.Interface:
		return "a value"
	}
	return "a whole number"
}
