package tokenizer

import (
	"slices"

	"github.com/flow/flow/formats/tokenizer/internal/decode"
	"github.com/flow/flow/formats/tokenizer/internal/split"
	"github.com/flow/flow/formats/tokenizer/internal/wordcache"
)

const cacheBytes = 32 << 20

// Encoder turns texts into ids for one goroutine. It remembers the words that it has seen, in at
// most about 55 MB, so keep one for as long as there is text. No result depends on that memory.
type Encoder struct {
	prefix, suffix []int32
	encode         func(ids []int32, text string) []int32
}

// NewEncoder returns an encoder with an empty word cache.
func (t *Tokenizer) NewEncoder() *Encoder { return t.newEncoder(cacheBytes) }

func (t *Tokenizer) newEncoder(cacheBytes int) *Encoder {
	p := t.plan
	cache := wordcache.New(cacheBytes, chain(p.after, p.model.NewEncode()))
	words := cache.Append
	if p.ends != nil {
		words = func(ids []int32, text string) []int32 { return cache.AppendAll(ids, text, p.ends) }
	}
	return &Encoder{t.special.Prefix, t.special.Suffix, chain(p.before, words)}
}

// chain returns a function that passes a text through steps, and encodes what comes out with last.
func chain(steps []step, last func([]int32, string) []int32) func([]int32, string) []int32 {
	if len(steps) == 0 {
		return last
	}
	var out []int32
	emit := func(id int32) { out = append(out, id) }
	sink := split.Sink(func(piece string, _ bool) { out = last(out, piece) })
	for _, s := range slices.Backward(steps) {
		sink = s(emit, sink)
	}
	return func(ids []int32, text string) []int32 {
		out = ids
		sink(text, true)
		ids, out = out, nil
		return ids
	}
}

// Append appends the ids that transformers gives for text, with the template's special tokens,
// never truncated or padded. Broken UTF-8 is read as U+FFFD. It keeps no reference to text, and
// may write to all of the spare capacity of ids.
func (e *Encoder) Append(ids []int32, text string) []int32 {
	return append(e.AppendBare(append(ids, e.prefix...), text), e.suffix...)
}

// AppendBare is Append without the template's special tokens: add_special_tokens=False.
func (e *Encoder) AppendBare(ids []int32, text string) []int32 {
	if text == "" {
		return ids
	}
	return e.encode(ids, decode.Repair(text))
}
