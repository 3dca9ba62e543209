package pipeline

import (
	"context"
	"reflect"
	"slices"

	"github.com/flow/flow/pipeline/internal/config"
)

// Stage is the work of one node of a graph.
type Stage interface {
	Run(ctx context.Context, env *Env) error
}

// Checker is a stage whose keys depend on each other, or whose ports depend on its keys. Check is
// called only if every key decoded.
type Checker interface {
	Check(c *Check)
}

// Planner is a stage that prepares before any stage runs.
type Planner interface {
	Plan(ctx context.Context, p *Plan) error
}

// Kind is a stage type under the name that graphs use for it.
type Kind struct {
	name, help string
	revision   int
	serial     bool
	defaults   reflect.Value
}

// Define names a stage type. The value given holds the defaults of its keys.
func Define[T any, P interface {
	*T
	Stage
}](name string, defaults T) Kind {
	return Kind{name: name, defaults: reflect.ValueOf(defaults)}
}

// WithHelp sets the sentence that `flow stages` shows.
func (k Kind) WithHelp(help string) Kind {
	k.help = help
	return k
}

// WithRevision promises that the stage's results change only when n, which is positive, does.
// Without it, every new executable rebuilds the caches after the stage.
func (k Kind) WithRevision(n int) Kind {
	k.revision = n
	return k
}

// Serial says that the stage has no use for the key `workers`, which is then an error.
func (k Kind) Serial() Kind {
	k.serial = true
	return k
}

// Name returns the name that graphs use.
func (k Kind) Name() string { return k.name }

// Help returns the sentence set by WithHelp.
func (k Kind) Help() string { return k.help }

// Key describes one YAML key of a kind. Keys of a block are dotted.
type Key struct {
	Name     string   `json:"name"`
	Type     string   `json:"type"`
	Default  string   `json:"default,omitempty"`
	Required bool     `json:"required,omitempty"`
	Choices  []string `json:"choices,omitempty"`
	Help     string   `json:"help"`
}

// Keys describes the kind's keys, its inputs first.
func (k Kind) Keys() []Key {
	var keys []Key
	for _, in := range inputsOf(k.instance()) {
		key := Key{Name: in.key, Type: "a stage", Required: !in.optional, Help: "Takes " + typeName(in.item) + "."}
		if in.many {
			key.Type = "a list of stages"
		}
		keys = append(keys, key)
	}
	keys = append(keys, describeKeys(k.defaults, "")...)
	if !k.serial {
		keys = append(keys, Key{Name: "workers", Type: "a whole number", Help: "Items worked on at once; by default one a core. Results never depend on it."})
	}
	return keys
}

func describeKeys(defaults reflect.Value, prefix string) []Key {
	var keys []Key
	for _, f := range config.Fields(defaults.Type()) {
		value := defaults.FieldByIndex(f.Index)
		key := Key{Name: prefix + f.Key, Type: config.TypeName(f.Type), Required: f.Has("required"), Choices: f.Choices(), Help: f.Tag.Get("help")}
		if !config.IsBlock(f.Type) {
			if !value.IsZero() || value.Kind() == reflect.Bool {
				key.Default = config.Show(value)
			}
			keys = append(keys, key)
			continue
		}
		if value.Kind() == reflect.Pointer {
			value = config.NewBlock(f.Type.Elem()).Elem()
		}
		keys = slices.Concat(keys, []Key{key}, describeKeys(value, key.Name+"."))
	}
	return keys
}

// instance returns an addressable copy of the defaults.
func (k Kind) instance() reflect.Value {
	v := reflect.New(k.defaults.Type()).Elem()
	v.Set(k.defaults)
	return v
}
