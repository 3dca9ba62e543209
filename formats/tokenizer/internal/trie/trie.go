// Package trie finds the keys that begin a text. It holds no pointers, so a large one costs the
// garbage collector nothing.
package trie

import "math/bits"

// Root is the node of the empty string. None is no node, and the value of a node that ends no key.
const (
	Root int32 = 0
	None int32 = -1
)

// Trie maps strings to values of zero or more. Its edges live in one open-addressed table.
type Trie struct {
	edges []edge
	shift uint
	nodes int32
}

type edge struct {
	key          uint64 // zero in an empty slot
	child, value int32
}

// New returns an empty trie with room for about so many nodes.
func New(nodes int) *Trie {
	t := &Trie{}
	t.resize(1 << bits.Len(uint(max(nodes+nodes/2, 1024))))
	return t
}

func (t *Trie) resize(size int) {
	old := t.edges
	t.edges, t.shift = make([]edge, size), uint(64-bits.TrailingZeros(uint(size)))
	for _, e := range old {
		if e.key != 0 {
			*t.slot(e.key) = e
		}
	}
}

func edgeKey(node int32, b byte) uint64 { return uint64(node+1)<<8 | uint64(b) }

func (t *Trie) slot(key uint64) *edge {
	for i := int(key * 0x9e3779b97f4a7c15 >> (t.shift & 63)); ; i++ {
		if e := &t.edges[i&(len(t.edges)-1)]; e.key == key || e.key == 0 {
			return e
		}
	}
}

// Put sets the value of key. The empty key is never found.
func (t *Trie) Put(key string, value int32) {
	node := Root
	for i := range len(key) {
		if int(t.nodes)*3 > len(t.edges)*2 {
			t.resize(len(t.edges) * 2)
		}
		k := edgeKey(node, key[i])
		e := t.slot(k)
		if e.key == 0 {
			t.nodes++
			*e = edge{k, t.nodes, None}
		}
		if node = e.child; i == len(key)-1 {
			e.value = value
		}
	}
}

// Step follows b from node, and returns the node there and its value.
func (t *Trie) Step(node int32, b byte) (child, value int32) {
	e := t.slot(edgeKey(node, b))
	if e.key == 0 {
		return None, None
	}
	return e.child, e.value
}

// Longest returns the length and value of the longest start of text that leads from node to the
// end of a key, or 0 and None.
func (t *Trie) Longest(node int32, text string) (length int, value int32) {
	value = None
	for i := range len(text) {
		e := t.slot(edgeKey(node, text[i]))
		if e.key == 0 {
			break
		}
		if node = e.child; e.value != None {
			length, value = i+1, e.value
		}
	}
	return length, value
}
