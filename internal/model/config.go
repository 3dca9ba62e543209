package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/flow/flow/internal/suggest"
)

// Limits far above any real model's. They keep a wrong config from overflowing a size.
const (
	maxLayers    = 1 << 10
	maxWidth     = 1 << 18
	maxHeads     = 1 << 10
	maxVocab     = 1 << 24
	maxPositions = 1 << 26
	maxJSONBytes = 64 << 20
)

// config is a JSON settings file with the user's overrides. Its getters take the reference's default,
// collect every fault and remember which keys were asked for, so an architecture's constructor is also
// the list of its keys.
type config struct {
	path       string
	values     map[string]any
	overridden map[string]bool
	asked      map[string]bool
	errs       []error
}

func readJSON(path string, into any) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := decodeJSON(io.LimitReader(file, maxJSONBytes), into); err != nil {
		return fmt.Errorf("%s: not the JSON expected: %w", path, err)
	}
	return nil
}

// decodeJSON keeps numbers as they were written: transformers refuses 1 where it wrote 1.0.
func decodeJSON(r io.Reader, into any) error {
	dec := json.NewDecoder(r)
	dec.UseNumber()
	return dec.Decode(into)
}

func readConfig(dir, name string) (*config, error) {
	c := &config{path: filepath.Join(dir, name), overridden: map[string]bool{}, asked: map[string]bool{}}
	if err := readJSON(c.path, &c.values); err != nil {
		return nil, err
	}
	if c.values == nil {
		return nil, fmt.Errorf("%s: holds null, not an object", c.path)
	}
	return c, nil
}

func (c *config) override(overrides map[string]any) error {
	text, err := json.Marshal(overrides)
	var plain map[string]any
	if err == nil {
		err = decodeJSON(bytes.NewReader(text), &plain)
	}
	if err != nil {
		return fmt.Errorf("step.config: %w", err)
	}
	// Both sides go to one spelling first, or the file's could outrank the user's.
	respell(c.values)
	respell(plain)
	for key, v := range plain {
		c.values[key], c.overridden[key] = v, true
	}
	return nil
}

// respell moves rope_parameters to rope_theta and rope_scaling, and torch_dtype to dtype.
func respell(values map[string]any) {
	if old, ok := values["torch_dtype"]; ok && values["dtype"] == nil {
		values["dtype"] = old
	}
	delete(values, "torch_dtype")
	if rope, ok := values["rope_parameters"]; ok && values["rope_scaling"] == nil {
		values["rope_scaling"] = rope
	}
	delete(values, "rope_parameters")
	if rope, ok := values["rope_scaling"].(map[string]any); ok {
		if theta := rope["rope_theta"]; theta != nil {
			values["rope_theta"] = theta
		}
		if old, ok := rope["type"]; ok && rope["rope_type"] == nil {
			rope["rope_type"] = old
		}
		delete(rope, "rope_theta")
		delete(rope, "type")
	}
}

// finish returns every fault met, and one for each override that nothing asked for.
func (c *config) finish() error {
	known := slices.Sorted(maps.Keys(c.asked))
	for _, key := range slices.Sorted(maps.Keys(c.overridden)) {
		if !c.asked[key] {
			c.errs = append(c.errs, fmt.Errorf("step.config: %v has no key %q; %s", c.values["model_type"], key, suggest.Fix(key, known)))
		}
	}
	return errors.Join(c.errs...)
}

func (c *config) place(key string) string {
	if c.overridden[key] {
		return "step.config." + key
	}
	return c.path + ": " + key
}

func (c *config) fail(key, format string, args ...any) {
	c.errs = append(c.errs, fmt.Errorf("%s: %s", c.place(key), fmt.Sprintf(format, args...)))
}

func (c *config) get(key string) any {
	c.asked[key] = true
	return c.values[key]
}

func (c *config) has(key string) bool {
	_, ok := c.values[key]
	return ok
}

func asNumber(v any) (float64, bool) {
	n, _ := v.(json.Number)
	f, err := n.Float64()
	return f, err == nil
}

func asWhole(v any, low, high int) (int, bool) {
	f, ok := asNumber(v)
	if !ok || f != math.Trunc(f) || f < float64(low) || f > float64(high) {
		return 0, false
	}
	return int(f), true
}

func show(v any) string {
	text, _ := json.Marshal(v)
	return string(text)
}

func (c *config) whole(key string, fallback, low, high int) int {
	v := c.get(key)
	if v == nil {
		return fallback
	}
	n, ok := asWhole(v, low, high)
	if !ok {
		c.fail(key, "%s must be a whole number from %d to %d", show(v), low, high)
		return fallback
	}
	return n
}

func (c *config) size(key string, fallback, limit int) int { return c.whole(key, fallback, 1, limit) }

func (c *config) number(key string, fallback float64, valid func(float64) bool, want string) float64 {
	v := c.get(key)
	if v == nil {
		return fallback
	}
	f, ok := asNumber(v)
	if !ok || !valid(f) {
		c.fail(key, "%s must be a number %s", show(v), want)
		return fallback
	}
	if f == math.Trunc(f) && math.Abs(f) < 1e15 {
		c.values[key] = json.Number(fmt.Sprintf("%.1f", f)) // saved as a float, which transformers checks
	}
	return f
}

func (c *config) positive(key string, fallback float64) float64 {
	return c.number(key, fallback, func(f float64) bool { return f > 0 }, "above 0")
}

func (c *config) rate(key string, fallback float64) float64 {
	return c.number(key, fallback, func(f float64) bool { return f >= 0 && f < 1 }, "from 0 to under 1")
}

func typed[T any](c *config, key string, fallback T, want string) T {
	v := c.get(key)
	if v == nil {
		return fallback
	}
	t, ok := v.(T)
	if !ok {
		c.fail(key, "%s must be %s", show(v), want)
		return fallback
	}
	return t
}

func (c *config) flag(key string, fallback bool) bool {
	return typed(c, key, fallback, "true or false")
}

func (c *config) text(key, fallback string) string { return typed(c, key, fallback, "a string") }

// ids reads one token id or a list. An absent key gives the fallback, and null gives none.
func (c *config) ids(key string, fallback ...int32) []int32 {
	v := c.get(key)
	if !c.has(key) {
		return fallback
	}
	list, isList := v.([]any)
	if !isList && v != nil {
		list = []any{v}
	}
	var ids []int32
	for _, item := range list {
		id, ok := asWhole(item, -1, maxVocab)
		if !ok {
			c.fail(key, "%s must be a token id or a list of them", show(v))
		} else if id >= 0 { // some old configs spell "none" as -1
			ids = append(ids, int32(id))
		}
	}
	return ids
}

// id reads one token id, and gives -1 for none.
func (c *config) id(key string, fallback ...int32) int {
	if ids := c.ids(key, fallback...); len(ids) > 0 {
		return int(ids[0])
	}
	return -1
}

// refuse fails if a key that we do not implement is switched on.
func (c *config) refuse(key, what string) {
	if !isOff(c.get(key)) {
		c.fail(key, "%s is not supported", what)
	}
}

func isOff(v any) bool {
	switch v := v.(type) {
	case bool:
		return !v
	case json.Number:
		f, _ := asNumber(v)
		return f == 0
	case []any:
		return len(v) == 0
	case map[string]any:
		return len(v) == 0
	}
	return v == nil
}

// divides fails unless part divides whole.
func (c *config) divides(key string, part, whole int, wholeKey string) {
	if whole%part != 0 {
		c.fail(key, "%d must divide %s (%d)", part, wholeKey, whole)
	}
}

// nested reads the object under key with the same getters.
func (c *config) nested(key string, read func(*config)) {
	inner := &config{path: c.place(key), values: typed(c, key, map[string]any{}, "an object"), asked: map[string]bool{}}
	read(inner)
	if c.overridden[key] {
		known := slices.Sorted(maps.Keys(inner.asked))
		for _, name := range slices.Sorted(maps.Keys(inner.values)) {
			if !inner.asked[name] {
				inner.fail(name, "unknown key; %s", suggest.Fix(name, known))
			}
		}
	}
	c.errs = append(c.errs, inner.errs...)
}

// saved returns the values to write, in the spellings of both transformers 4 and 5.
func (c *config) saved(dtype string) map[string]any {
	values := maps.Clone(c.values)
	values["dtype"], values["torch_dtype"] = dtype, dtype
	delete(values, "_name_or_path")
	if theta := values["rope_theta"]; theta != nil && c.asked["rope_theta"] {
		rope := map[string]any{"rope_type": "default"}
		scaling, _ := values["rope_scaling"].(map[string]any)
		maps.Copy(rope, scaling)
		if rope["rope_type"] == "default" {
			values["rope_scaling"] = nil
		}
		rope["rope_theta"] = theta
		values["rope_parameters"] = rope
	}
	return values
}

// alias moves the value under a second name, which transformers lets outrank the first, to the first.
func (c *config) alias(second, first string) {
	if !c.has(second) {
		return
	}
	if c.overridden[second] || !c.overridden[first] {
		c.values[first], c.overridden[first] = c.values[second], c.overridden[second]
	}
	delete(c.values, second)
	delete(c.overridden, second)
}
