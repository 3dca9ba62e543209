package model

import (
	"math/bits"
	"slices"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
)

const (
	idBits   = 21
	rankBits = 22
	noRank   = 1<<rankBits - 1

	// shortWord is the most symbols for which scanning all pairs at each merge beats a heap.
	shortWord = 64
)

// pairTable finds the rank of the merge of two ids. A slot holds both ids and the rank.
type pairTable struct {
	slots   []uint64
	shift   uint
	results []int32 // by rank
}

const emptySlot = ^uint64(0)

func newPairTable(merges []spec.Merge) *pairTable {
	size := bits.Len(uint(len(merges)*3/2 + 16))
	t := &pairTable{slots: make([]uint64, 1<<size), shift: uint(64 - size), results: make([]int32, len(merges))}
	for i := range t.slots {
		t.slots[i] = emptySlot
	}
	for rank, m := range merges {
		pair := pairOf(m.Left, m.Right)
		*t.slot(pair), t.results[rank] = pair<<rankBits|uint64(rank), m.Result
	}
	return t
}

func pairOf(left, right int32) uint64 { return uint64(left)<<idBits | uint64(right) }

func (t *pairTable) slot(pair uint64) *uint64 {
	for i := int(pair * 0x9e3779b97f4a7c15 >> (t.shift & 63)); ; i++ {
		if s := &t.slots[i&(len(t.slots)-1)]; *s>>rankBits == pair || *s == emptySlot {
			return s
		}
	}
}

func (t *pairTable) rank(left, right int32) uint32 {
	return uint32(*t.slot(pairOf(left, right)) & noRank)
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
	last := len(ids) - 1
	for i := range last {
		candidates[i] = m.pairs.rank(ids[i], ids[i+1])<<8 | uint32(i)
	}
	alive := ^uint64(0) >> (63 - last)
	for {
		least := uint32(none)
		for _, c := range candidates[:last] {
			least = min(least, c)
		}
		if least >= none {
			break
		}
		at, id := int(least&63), m.pairs.results[least>>8]
		after := alive &^ (2<<at - 1)
		gone := bits.TrailingZeros64(after) & 63
		ids[at], candidates[at], candidates[gone] = id, none, none
		alive &^= 1 << gone
		if after &= after - 1; after != 0 {
			candidates[at] = m.pairs.rank(id, ids[bits.TrailingZeros64(after)])<<8 | uint32(at)
		}
		if at > 0 {
			before := (bits.Len64(alive&(1<<at-1)) - 1) & 63
			candidates[before] = m.pairs.rank(ids[before], id)<<8 | uint32(before)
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
			ranks[at] = m.pairs.rank(ids[at], ids[next[at]])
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
		ids[at], ranks[gone], next[at] = m.pairs.results[rank], noRank, next[gone]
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
