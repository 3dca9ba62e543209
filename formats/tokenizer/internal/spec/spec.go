// Package spec reads and writes tokenizer.json, and the older vocabulary files, as plain data. It
// knows nothing of encoding, nor of what transformers does on top of these files.
package spec

import (
	"encoding/json"
	"fmt"
	"slices"
)

// Spec describes a tokenizer. Sequences of components are flattened into lists.
type Spec struct {
	Added         []AddedToken
	Normalizers   []Component
	PreTokenizers []Component
	Model         Model
	Processor     json.RawMessage // kept whole, for its template for pairs
	Decoders      []Component     // nil where there is no decoder
	Padding       json.RawMessage
	Truncation    json.RawMessage
}

// AddedToken is a token that is found in the text before the model sees it.
type AddedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"`
	LStrip     bool   `json:"lstrip"`
	RStrip     bool   `json:"rstrip"`
	Normalized bool   `json:"normalized"`
	Special    bool   `json:"special"`
}

// Model is a vocabulary and the way that a word is cut into its tokens.
type Model struct {
	Options
	Vocab  *Vocab
	Merges []Merge   // BPE, in order of rank
	Scores []float64 // Unigram, by id
}

// Options is the settings of every kind of model.
type Options struct {
	Type         string   `json:"type"`
	Dropout      *float64 `json:"dropout,omitempty"`
	UnkToken     *string  `json:"unk_token,omitempty"`
	UnkID        *int32   `json:"unk_id,omitempty"`
	Prefix       string   `json:"continuing_subword_prefix,omitempty"`
	Suffix       string   `json:"end_of_word_suffix,omitempty"`
	FuseUnk      bool     `json:"fuse_unk,omitempty"`
	ByteFallback bool     `json:"byte_fallback,omitempty"`
	IgnoreMerges bool     `json:"ignore_merges,omitempty"`
	MaxWordChars *int     `json:"max_input_chars_per_word,omitempty"`
}

// Merge joins two tokens into a third.
type Merge struct{ Left, Right, Result int32 }

// Component is a normalizer, pre-tokenizer or decoder, as its JSON object.
type Component map[string]any

// Type returns the kind of component.
func (c Component) Type() string { return c.String("type") }

// String returns a setting, or "" if it is absent.
func (c Component) String(key string) string {
	s, _ := c[key].(string)
	return s
}

// Bool returns a setting, or otherwise if it is absent.
func (c Component) Bool(key string, otherwise bool) bool {
	if b, ok := c[key].(bool); ok {
		return b
	}
	return otherwise
}

// Int returns a setting, or 0 if it is absent.
func (c Component) Int(key string) int {
	f, _ := c[key].(float64)
	return int(max(0, min(f, 1<<30)))
}

// Pattern returns what a Split or Replace looks for, and whether that is a regular expression.
func (c Component) Pattern() (pattern string, regex bool) {
	p, _ := c["pattern"].(map[string]any)
	if s, ok := p["Regex"].(string); ok {
		return s, true
	}
	return Component(p).String("String"), false
}

// IsLiteral reports whether the component is of the given type and looks for exactly text.
func (c Component) IsLiteral(kind, text string) bool {
	pattern, regex := c.Pattern()
	return c.Type() == kind && !regex && pattern == text
}

// PrependScheme returns a Metaspace's scheme, which older files give as add_prefix_space.
func (c Component) PrependScheme() string {
	if !c.Bool("add_prefix_space", true) {
		return "never"
	}
	if scheme := c.String("prepend_scheme"); scheme != "" {
		return scheme
	}
	return "always"
}

// Unsupported is the refusal of a component by name.
func Unsupported(role, name string) error {
	return fmt.Errorf("%s %q is not supported; tokenize with another tool and give flow the ids", role, name)
}

// flatten lists the components of v, which may be null or a Sequence with its members under key.
func flatten(v any, key string) ([]Component, error) {
	if v == nil {
		return nil, nil
	}
	c, ok := v.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("want an object, not %v", v)
	}
	members, ok := c[key].([]any)
	if !ok {
		return []Component{c}, nil
	}
	list := []Component{}
	for _, member := range members {
		inner, err := flatten(member, key)
		if err != nil {
			return nil, err
		}
		list = append(list, inner...)
	}
	return list, nil
}

func parseComponents(raw []byte, key string) ([]Component, error) {
	var v any
	if err := json.Unmarshal(raw, &v); err != nil {
		return nil, err
	}
	return flatten(v, key)
}

// Has reports whether list holds a component of one of the types.
func Has(list []Component, types ...string) bool {
	return slices.ContainsFunc(list, func(c Component) bool { return slices.Contains(types, c.Type()) })
}

// Only reports whether every component of list is of one of the types.
func Only(list []Component, types ...string) bool {
	return !slices.ContainsFunc(list, func(c Component) bool { return !slices.Contains(types, c.Type()) })
}
