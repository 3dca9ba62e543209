package model

import (
	"math/bits"
	"slices"

	"github.com/flow/flow/formats/tokenizer/internal/pages"
	"github.com/flow/flow/formats/tokenizer/internal/spec"
)

const (
	idBits   = 21
	rankBits = 22
	noRank   = 1<<rankBits - 1

	// shortWord is the most symbols for which scanning all pairs at each merge beats a heap.
	shortWord = 64
)

// pairTable finds the merge of two ids. It is larger than a processor's near caches, so all that a
// merge needs lies in one slot.
type pairTable struct {
	slots []pairSlot
	// Most pairs do not merge, which filter usually tells from a near cache: it has 16 bits for each 4
	// slots, and each merge sets two of them.
	filter []uint16
	shift  uint
	none   pairSlot
}

type pairSlot struct {
	low, high uint32 // both ids and the rank; in halves, so that a slot takes 12 bytes
	result    int32
}

func (s *pairSlot) word() uint64 { return uint64(s.high)<<32 | uint64(s.low) }
func (s *pairSlot) rank() uint32 { return s.low & noRank }

const emptySlot = ^uint64(0)

func newPairTable(merges []spec.Merge) *pairTable {
	size := bits.Len(uint(len(merges)*3/2 + 16))
	t := &pairTable{slots: pages.Make[pairSlot](1 << size), filter: make([]uint16, 1<<size/4), shift: uint(64 - size)}
	t.none = pairSlot{^uint32(0), ^uint32(0), -1}
	for i := range t.slots {
		t.slots[i] = t.none
	}
	for rank, m := range merges {
		word := pairOf(m.Left, m.Right)<<rankBits | uint64(rank)
		home, marks := t.home(pairOf(m.Left, m.Right))
		t.filter[home/4] |= marks
		*t.find(m.Left, m.Right) = pairSlot{uint32(word), uint32(word >> 32), m.Result}
	}
	return t
}

func pairOf(left, right int32) uint64 { return uint64(left)<<idBits | uint64(right) }

func (t *pairTable) home(pair uint64) (slot uint64, marks uint16) {
	hash := pair * 0x9e3779b97f4a7c15
	return hash >> (t.shift & 63), 1<<(hash>>32&15) | 1<<(hash>>36&15)
}

// find returns an empty slot, whose rank is noRank, if the two do not merge.
func (t *pairTable) find(left, right int32) *pairSlot {
	pair := pairOf(left, right)
	home, marks := t.home(pair)
	if t.filter[home/4]&marks != marks {
		return &t.none
	}
	for i := int(home); ; i++ {
		if s := &t.slots[i&(len(t.slots)-1)]; s.word()>>rankBits == pair || s.word() == emptySlot {
			return s
		}
	}
}

// merger applies merges, the lowest rank first and then the leftmost.
type merger struct {
	pairs      *pairTable
	next, prev []int32
	ranks      []uint32
	heap       []uint64
}

// merge works in place, and returns how many ids are left.
func (m *merger) merge(ids []int32) int {
	switch {
	case len(ids) < 2:
		return len(ids)
	case len(ids) > shortWord:
		return m.mergeLong(ids)
	}
	// A candidate is a rank above its place, so that the least is the one to merge.
	const none = noRank << 8
	var candidates [shortWord]uint32
	var results [shortWord]int32
	t, last := m.pairs, len(ids)-1
	offer := func(at, next int) {
		s := t.find(ids[at], ids[next])
		candidates[at], results[at] = s.rank()<<8|uint32(at), s.result
	}
	for i := range last {
		offer(i, i+1)
	}
	alive := ^uint64(0) >> (63 - last)
	for {
		least := uint32(none)
		for _, c := range candidates[:last] {
			// min, by arithmetic: the compiler would make a branch of it, which cannot be predicted.
			below := int32(c - least)
			least += uint32(below & (below >> 31))
		}
		if least >= none {
			break
		}
		at := int(least & 63)
		after := alive &^ (2<<at - 1)
		gone := bits.TrailingZeros64(after) & 63
		ids[at], candidates[at], candidates[gone] = results[at], none, none
		alive &^= 1 << gone
		if after &= after - 1; after != 0 {
			offer(at, bits.TrailingZeros64(after))
		}
		if at > 0 {
			offer(bits.Len64(alive&(1<<at-1))-1, at)
		}
	}
	n := 0
	for ; alive != 0; alive &= alive - 1 {
		ids[n] = ids[bits.TrailingZeros64(alive)]
		n++
	}
	return n
}

// mergeLong keeps the symbols in a linked list and the candidates in a heap: O(n log n).
func (m *merger) mergeLong(ids []int32) int {
	n := int32(len(ids))
	next, prev := slices.Grow(m.next[:0], len(ids))[:n], slices.Grow(m.prev[:0], len(ids))[:n]
	ranks := slices.Grow(m.ranks[:0], len(ids))[:n]
	m.next, m.prev, m.ranks = next, prev, ranks
	offer := func(at int32) {
		if ranks[at] = noRank; next[at] < n {
			ranks[at] = m.pairs.find(ids[at], ids[next[at]]).rank()
		}
		if ranks[at] != noRank {
			m.push(uint64(ranks[at])<<32 | uint64(at))
		}
	}
	for i := range n {
		next[i], prev[i] = i+1, i-1
		offer(i)
	}
	for len(m.heap) > 0 {
		least := m.pop()
		rank, at := uint32(least>>32), int32(least)
		if ranks[at] != rank {
			continue // one of the two has merged since
		}
		gone := next[at]
		ids[at], ranks[gone], next[at] = m.pairs.find(ids[at], ids[gone]).result, noRank, next[gone]
		if next[at] < n {
			prev[next[at]] = at
		}
		if offer(at); at > 0 {
			offer(prev[at])
		}
	}
	kept := 0
	for i := int32(0); i < n; i = next[i] {
		ids[kept] = ids[i]
		kept++
	}
	return kept
}

func (m *merger) push(x uint64) {
	h := append(m.heap, x)
	i := len(h) - 1
	for ; i > 0 && h[(i-1)/2] > x; i = (i - 1) / 2 {
		h[i] = h[(i-1)/2]
	}
	h[i], m.heap = x, h
}

func (m *merger) pop() uint64 {
	h, end := m.heap, len(m.heap)-1
	least, x, i := h[0], h[end], 0
	for child := 1; child < end; child = 2*i + 1 {
		if h[child+1] < h[child] {
			child++
		}
		if x <= h[child] {
			break
		}
		h[i], i = h[child], child
	}
	h[i], m.heap = x, h[:end]
	return least
}
