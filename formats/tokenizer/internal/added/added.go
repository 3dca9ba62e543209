// Package added finds added tokens in a text, by their flags. It knows nothing of the model that
// encodes the text between them.
package added

import (
	"strings"
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
	"github.com/flow/flow/formats/tokenizer/internal/split"
	"github.com/flow/flow/formats/tokenizer/internal/trie"
	"github.com/flow/flow/formats/tokenizer/internal/unidata"
)

// Set is some added tokens. It is safe for concurrent use.
type Set struct {
	u           *unidata.Tables
	tokens      []spec.AddedToken
	index       *trie.Trie
	skipSpecial bool
	starts      [256]byte // 1 for the first bytes of the tokens
	only        int       // the first byte if all tokens share it, else -1
}

// New returns the set of tokens, or nil if there are none. With skipSpecial a special token is
// left in the text.
func New(tokens []spec.AddedToken, skipSpecial bool) *Set {
	if len(tokens) == 0 {
		return nil
	}
	s := &Set{u: unidata.Load(), tokens: tokens, index: trie.New(len(tokens)), skipSpecial: skipSpecial}
	s.only = int(tokens[0].Content[0])
	for i, t := range tokens {
		s.index.Put(t.Content, int32(i))
		if s.starts[t.Content[0]] = 1; int(t.Content[0]) != s.only {
			s.only = -1
		}
	}
	return s
}

// Into returns a sink that gives each token's id to emit, and the text between tokens to next.
func (s *Set) Into(emit func(id int32), next split.Sink) split.Sink {
	if s == nil {
		return next
	}
	return func(text string, first bool) {
		done := 0
		for at := s.candidate(text, 0); at < len(text); at = s.candidate(text, at) {
			length, i := s.index.Longest(trie.Root, text[at:])
			if length == 0 {
				at++
				continue
			}
			t, start, end := &s.tokens[i], at, at+length
			if at = end; t.Special && s.skipSpecial || t.SingleWord && s.touchesWord(text, start, end) {
				continue
			}
			if t.LStrip && start > done {
				start = done + len(strings.TrimRightFunc(text[done:start], s.u.IsSpace))
			}
			if t.RStrip {
				end = max(end, done) // all up to there is white space, if the token before took it
				end = len(text) - len(strings.TrimLeftFunc(text[end:], s.u.IsSpace))
			}
			if done < start {
				next(text[done:start], first && done == 0)
			}
			emit(t.ID)
			done = end
		}
		if done < len(text) {
			next(text[done:], first && done == 0)
		}
	}
}

// candidate returns the first place from at on where a token could start, or the end.
func (s *Set) candidate(text string, at int) int {
	if s.only >= 0 {
		if i := strings.IndexByte(text[at:], byte(s.only)); i >= 0 {
			return at + i
		}
		return len(text)
	}
	for t := &s.starts; at+8 <= len(text); at += 8 {
		if b := text[at : at+8]; t[b[0]]|t[b[1]]|t[b[2]]|t[b[3]]|t[b[4]]|t[b[5]]|t[b[6]]|t[b[7]] != 0 {
			break
		}
	}
	for at < len(text) && s.starts[text[at]] == 0 {
		at++
	}
	return at
}

func (s *Set) touchesWord(text string, start, end int) bool {
	// At either end of the text these are U+FFFD, which is no word character.
	before, _ := utf8.DecodeLastRuneInString(text[:start])
	after, _ := utf8.DecodeRuneInString(text[end:])
	return (s.u.Props[before]|s.u.Props[after])&unidata.Word != 0
}
