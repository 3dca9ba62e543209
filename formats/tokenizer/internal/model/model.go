// Package model turns one word of valid UTF-8 into ids: BPE, WordPiece, Unigram and WordLevel. It
// knows nothing of how a text is normalized or cut into words.
package model

import (
	"fmt"
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
	"github.com/flow/flow/formats/tokenizer/internal/trie"
)

// Encode appends the ids of a word, which is not empty.
type Encode = func(ids []int32, word string) []int32

// Model is safe for concurrent use. Each Encode that it returns is for one worker.
type Model interface {
	NewEncode() Encode
}

// New builds any model but BPE, which takes more arguments.
func New(m *spec.Model) (Model, error) {
	switch m.Type {
	case "WordPiece":
		return newWordPiece(m)
	case "Unigram":
		return newUnigram(m)
	case "WordLevel":
		unk, err := unknownID(m)
		return &wordLevel{m.Vocab, unk}, err
	}
	return nil, spec.Unsupported("model", m.Type)
}

func unknownID(m *spec.Model) (int32, error) {
	if m.UnkToken == nil {
		return -1, fmt.Errorf("model %s has no unk_token", m.Type)
	}
	id := m.Vocab.ID(*m.UnkToken)
	if id < 0 {
		return -1, fmt.Errorf("unk_token %q is not in the vocabulary; name one that is", *m.UnkToken)
	}
	return id, nil
}

// byteTokens holds the id of <0x00> to <0xFF>, or -1.
type byteTokens [256]int32

func newByteTokens(m *spec.Model) *byteTokens {
	var t byteTokens
	for b := range t {
		if t[b] = -1; m.ByteFallback {
			t[b] = m.Vocab.ID(fmt.Sprintf("<0x%02X>", b))
		}
	}
	return &t
}

// spell appends a token for each byte of s, or nothing if one is missing.
func (t *byteTokens) spell(ids []int32, s string) ([]int32, bool) {
	start := len(ids)
	for _, b := range []byte(s) {
		if t[b] < 0 {
			return ids[:start], false
		}
		ids = append(ids, t[b])
	}
	return ids, true
}

func indexOf(v *spec.Vocab) *trie.Trie {
	t := trie.New(2 * v.Count())
	for id, token := range v.All {
		t.Put(token, id)
	}
	return t
}

type wordLevel struct {
	vocab *spec.Vocab
	unk   int32
}

func (w *wordLevel) NewEncode() Encode {
	return func(ids []int32, word string) []int32 {
		if id := w.vocab.ID(word); id >= 0 {
			return append(ids, id)
		}
		return append(ids, w.unk)
	}
}

// wordPiece takes the longest token at each place. A word that it cannot finish is unknown as a whole.
type wordPiece struct {
	index    *trie.Trie
	inner    int32 // the node of the prefix that marks tokens inside a word
	unk      int32
	maxChars int
}

func newWordPiece(m *spec.Model) (Model, error) {
	unk, err := unknownID(m)
	if err != nil {
		return nil, err
	}
	w := &wordPiece{index: indexOf(m.Vocab), inner: trie.Root, unk: unk, maxChars: 100}
	if m.MaxWordChars != nil {
		w.maxChars = *m.MaxWordChars
	}
	for i := 0; i < len(m.Prefix) && w.inner != trie.None; i++ {
		w.inner, _ = w.index.Step(w.inner, m.Prefix[i])
	}
	return w, nil
}

func (w *wordPiece) NewEncode() Encode { return w.encode }

func (w *wordPiece) encode(ids []int32, word string) []int32 {
	if len(word) > w.maxChars && utf8.RuneCountInString(word) > w.maxChars {
		return append(ids, w.unk)
	}
	start := len(ids)
	for node := trie.Root; word != ""; node = w.inner {
		length, id := w.index.Longest(node, word)
		if length == 0 {
			return append(ids[:start], w.unk)
		}
		ids, word = append(ids, id), word[length:]
	}
	return ids
}
