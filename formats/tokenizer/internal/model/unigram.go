package model

import (
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
	"github.com/flow/flow/formats/tokenizer/internal/trie"
)

const unknownPenalty = 10

// unigram takes the tokens with the highest total score.
type unigram struct {
	vocab    *spec.Vocab
	index    *trie.Trie
	scores   []float64
	bytes    *byteTokens
	unk      int32
	unkScore float64
}

// path is the best way to reach an offset in a word: its last token, and the length of that.
type path struct {
	score      float64
	id, length int32
}

func newUnigram(m *spec.Model) (Model, error) {
	if m.UnkID == nil || *m.UnkID < 0 || int(*m.UnkID) >= len(m.Scores) {
		return nil, errors.New("model Unigram needs a vocab of tokens with scores, and an unk_id within it")
	}
	return &unigram{
		vocab: m.Vocab, index: indexOf(m.Vocab), scores: m.Scores, bytes: newByteTokens(m),
		unk: *m.UnkID, unkScore: slices.Min(m.Scores) - unknownPenalty,
	}, nil
}

func (u *unigram) NewEncode() Encode {
	var best []path
	return func(ids []int32, word string) []int32 {
		best = slices.Grow(best[:0], len(word)+1)[:len(word)+1]
		clear(best)
		u.search(best, word)
		return u.trace(ids, best, word)
	}
}

func (u *unigram) search(best []path, word string) {
	for start, r := range word {
		offer := func(length int, id int32, score float64) {
			score += best[start].score
			if p := &best[start+length]; p.length == 0 || score > p.score {
				*p = path{score, id, int32(length)}
			}
		}
		size, known := utf8.RuneLen(r), false
		for node, end := trie.Root, start; node != trie.None && end < len(word); end++ {
			var id int32
			if node, id = u.index.Step(node, word[end]); id != trie.None {
				offer(end+1-start, id, u.scores[id])
				known = known || end+1-start == size
			}
		}
		if !known {
			offer(size, u.unk, u.unkScore)
		}
	}
}

// trace walks the best path backwards. A run of unknown characters is one token, or its bytes.
func (u *unigram) trace(ids []int32, best []path, word string) []int32 {
	first := len(ids)
	for end := len(word); end > 0; {
		if p := best[end]; p.id != u.unk {
			ids, end = append(ids, p.id), end-int(p.length)
			continue
		}
		start, at := end, len(ids)
		for start > 0 && best[start].id == u.unk {
			start -= int(best[start].length)
		}
		var spelled bool
		if id := u.vocab.ID(word[start:end]); id >= 0 {
			ids = append(ids, id)
		} else if ids, spelled = u.bytes.spell(ids, word[start:end]); !spelled {
			ids = append(ids, u.unk)
		}
		slices.Reverse(ids[at:])
		end = start
	}
	slices.Reverse(ids[first:])
	return ids
}
