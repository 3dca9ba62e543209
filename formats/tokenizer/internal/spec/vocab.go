package spec

import (
	"fmt"
	"unsafe"

	"github.com/zeebo/xxh3"
)

// MaxID and MaxMerges let a merge and its rank share 64 bits.
const (
	MaxID     = 1<<21 - 2
	MaxMerges = 1<<22 - 2
)

// Vocab maps tokens to ids and back. Unlike a Go map it holds no pointers for the garbage
// collector to trace. Ids may have gaps.
type Vocab struct {
	text  []byte
	spans []span // by id
	slots []slot
	count int
}

type span struct {
	start, end uint32
	used       bool
}

type slot struct {
	hash uint32
	next int32 // the id plus one; zero in an empty slot
}

// NewVocab returns an empty vocabulary.
func NewVocab() *Vocab { return &Vocab{slots: make([]slot, 1024)} }

// Count returns the number of different tokens.
func (v *Vocab) Count() int { return v.count }

// Size returns the largest id plus one.
func (v *Vocab) Size() int { return len(v.spans) }

// Token returns the token of id.
func (v *Vocab) Token(id int32) (string, bool) {
	if id < 0 || int(id) >= len(v.spans) {
		return "", false
	}
	s := v.spans[id]
	return view(v.text[s.start:s.end]), s.used
}

// ID returns the id of token, or -1.
func (v *Vocab) ID(token string) int32 {
	return v.find(token, uint32(xxh3.HashString(token))).next - 1
}

// All yields the tokens in order of id.
func (v *Vocab) All(yield func(int32, string) bool) {
	for id := range int32(len(v.spans)) {
		if token, ok := v.Token(id); ok && !yield(id, token) {
			return
		}
	}
}

func (v *Vocab) find(token string, hash uint32) *slot {
	for i := hash; ; i++ {
		s := &v.slots[int(i)&(len(v.slots)-1)]
		if s.next == 0 {
			return s
		}
		if s.hash == hash {
			if at := v.spans[s.next-1]; string(v.text[at.start:at.end]) == token {
				return s
			}
		}
	}
}

// put adds a token. One that is listed twice is encoded as its later id.
func (v *Vocab) put(token string, id int) error {
	if id > MaxID {
		return fmt.Errorf("token %q has id %d; the limit is %d", token, id, MaxID)
	}
	if other, ok := v.Token(int32(id)); ok && other != token {
		return fmt.Errorf("tokens %q and %q both have id %d", other, token, id)
	}
	if id >= len(v.spans) {
		v.spans = append(v.spans, make([]span, id+1-len(v.spans))...)
	}
	v.spans[id] = span{uint32(len(v.text)), uint32(len(v.text) + len(token)), true}
	v.text = append(v.text, token...)
	if v.count*2 > len(v.slots) {
		v.grow()
	}
	hash := uint32(xxh3.HashString(token))
	s := v.find(token, hash)
	if s.next == 0 {
		v.count++
	}
	*s = slot{hash, int32(id) + 1}
	return nil
}

// assign is put for the models whose vocabulary is a map, where a token has only its later id.
func (v *Vocab) assign(token string, id int) error {
	if old := v.ID(token); old >= 0 {
		v.spans[old].used = false
	}
	return v.put(token, id)
}

func (v *Vocab) grow() {
	old := v.slots
	v.slots = make([]slot, len(old)*2)
	for _, s := range old {
		if s.next == 0 {
			continue
		}
		i := int(s.hash)
		for v.slots[i&(len(v.slots)-1)].next != 0 {
			i++
		}
		v.slots[i&(len(v.slots)-1)] = s
	}
}

// view returns b as a string without copying it.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
