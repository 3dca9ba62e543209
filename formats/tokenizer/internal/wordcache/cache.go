// Package wordcache remembers the ids of words for one worker, in bounded memory. It knows nothing
// of how a word is encoded or found.
package wordcache

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/flow/flow/formats/tokenizer/internal/pages"
)

const (
	// Batch is the most words that AppendAll takes at once.
	Batch = 256

	shortWord = 15 // bytes that fit in a key, beside their number
	inlineIDs = 4
	spilled   = 1 << 63 // in key.hi: the ids are in Cache.spill
	countBit  = 56      // in entry.ids[1]: the number of inline ids starts here

	firstBuckets = 1 << 9
)

// key is a short word, padded with zeros, with its length in the last byte.
type key struct{ lo, hi uint64 }

type entry struct {
	key
	ids [2]uint64 // up to four ids and their number; or, if spilled, an offset and a length
}

// bucket fills a line of the processor's cache. Its first entry is the one last found.
type bucket [2]entry

// Cache encodes words through a function that it calls only for words it does not remember.
type Cache struct {
	encode func(ids []int32, word string) []int32

	buckets    []bucket
	maxBuckets int
	inserts    int
	spill      []int32
	long       longWords

	keys  [Batch]key
	slots [Batch]*entry
}

// New returns a cache that starts small and grows to 1.5 times tableBytes, a power of two. No id
// may exceed 24 bits.
func New(tableBytes int, encode func(ids []int32, word string) []int32) *Cache {
	most := max(1, tableBytes/int(unsafe.Sizeof(bucket{})))
	return &Cache{
		encode: encode, buckets: make([]bucket, min(firstBuckets, most)), maxBuckets: most,
		long: longWords{limit: tableBytes / 16},
	}
}

// masks[n] keeps the first n of 16 bytes, and marks the length. The last, for all longer words,
// gives a key that is never stored.
var masks = func() (m [shortWord + 2]struct{ lo, hi, length, _ uint64 }) {
	for n := range m {
		m[n].lo, m[n].hi = 1<<(8*n)-1, 1<<(8*max(n-8, 0))-1
		m[n].length = uint64(n) << 56
	}
	m[shortWord+1].hi = 0
	return m
}()

func keyOf(word string) key {
	var b [16]byte
	copy(b[:], word)
	b[15] = byte(min(len(word), shortWord+1))
	return key{binary.LittleEndian.Uint64(b[:]), binary.LittleEndian.Uint64(b[8:])}
}

func (k key) hash() int {
	hi, lo := bits.Mul64(k.lo^0x9e3779b97f4a7c15, k.hi^0xd6e8feb86659fd93)
	return int(hi ^ lo)
}

// Append appends the ids of a word.
func (c *Cache) Append(ids []int32, word string) []int32 {
	if word == "" {
		return ids
	}
	return c.lookup(ids, word, keyOf(word))
}

// AppendAll appends the ids of the words that fill text from its start, given where each ends.
// The ends must rise strictly and lie within text.
func (c *Cache) AppendAll(ids []int32, text string, ends []int) []int32 {
	c.locate(text, ends)
	prefetch(&c.slots, len(ends))
	for i := 0; ; i++ {
		ids = slices.Grow(ids, (len(ends)-i)*inlineIDs)
		if ids, i = c.appendHits(ids, i, len(ends)); i == len(ends) {
			return ids
		}
		start := 0
		if i > 0 {
			start = ends[i-1]
		}
		ids = c.lookup(ids, text[start:ends[i]], c.keys[i])
	}
}

// locate makes the words' keys, and finds their buckets without reading them.
func (c *Cache) locate(text string, ends []int) {
	base, buckets := unsafe.Pointer(unsafe.StringData(text)), unsafe.Pointer(unsafe.SliceData(c.buckets))
	mask, safe := len(c.buckets)-1, len(text)-16
	start, i := 0, 0
	for ; i < len(ends) && start <= safe; i++ {
		end := ends[i]
		m := &masks[min(uint(end-start), shortWord+1)]
		b := (*[16]byte)(unsafe.Add(base, start))
		k := key{binary.LittleEndian.Uint64(b[:]) & m.lo, binary.LittleEndian.Uint64(b[8:])&m.hi | m.length}
		e := (*entry)(unsafe.Add(buckets, uintptr(k.hash()&mask)*unsafe.Sizeof(bucket{})))
		c.keys[uint8(i)], c.slots[uint8(i)] = k, e
		start = end
	}
	for ; i < len(ends); i++ {
		k := keyOf(text[start:ends[i]])
		c.keys[i], c.slots[i] = k, &c.buckets[k.hash()&mask][0]
		start = ends[i]
	}
}

// appendHits appends the ids of words i to n, and stops at the first that is not inline at the
// front of its bucket. It always writes four ids, for which ids must have room.
func (c *Cache) appendHits(ids []int32, i, n int) ([]int32, int) {
	base, length := unsafe.Pointer(unsafe.SliceData(ids)), len(ids)
	for ; i < n; i++ {
		k, e := c.keys[uint8(i)], c.slots[uint8(i)]
		if (e.lo^k.lo)|(e.hi^k.hi) != 0 {
			break
		}
		out := (*[16]byte)(unsafe.Add(base, length*4))
		first, second := e.ids[0], e.ids[1]
		binary.NativeEndian.PutUint64(out[:], first)
		binary.NativeEndian.PutUint64(out[8:], second&(1<<countBit-1))
		length += int(second >> countBit)
	}
	return ids[:length], i
}

func (c *Cache) lookup(ids []int32, word string, k key) []int32 {
	if len(word) > shortWord {
		return c.long.append(ids, word, c.encode)
	}
	b := &c.buckets[k.hash()&(len(c.buckets)-1)]
	if b[1].holds(k) {
		b[0], b[1] = b[1], b[0]
	}
	e := &b[0]
	switch {
	case !e.holds(k):
		start := len(ids)
		ids = c.encode(ids, word)
		c.insert(k, ids[start:])
		return ids
	case e.hi&spilled != 0:
		return append(ids, c.spill[e.ids[0]:][:e.ids[1]]...)
	}
	length := len(ids) + int(e.ids[1]>>countBit)
	return append(ids, int32(e.ids[0]), int32(e.ids[0]>>32), int32(e.ids[1]), int32(e.ids[1]>>32&(1<<24-1)))[:length]
}

func (e *entry) holds(k key) bool { return e.lo == k.lo && e.hi&^spilled == k.hi }

func (c *Cache) insert(k key, ids []int32) {
	if c.inserts++; c.inserts > len(c.buckets)/2 && len(c.buckets) < c.maxBuckets {
		c.grow()
	}
	e := entry{key: k}
	if len(ids) <= inlineIDs {
		var four [inlineIDs]int32
		copy(four[:], ids)
		e.ids = [2]uint64{
			uint64(four[0]) | uint64(four[1])<<32,
			uint64(four[2]) | uint64(four[3])<<32 | uint64(len(ids))<<countBit,
		}
	} else {
		if len(c.spill) > c.maxBuckets*3 {
			c.dropSpilled()
		}
		e.hi |= spilled
		e.ids = [2]uint64{uint64(len(c.spill)), uint64(len(ids))}
		c.spill = append(c.spill, ids...)
	}
	c.place(e)
}

// place never evicts a bucket's first entry, so words seen once cannot push out a frequent one.
func (c *Cache) place(e entry) {
	b := &c.buckets[key{e.lo, e.hi &^ spilled}.hash()&(len(c.buckets)-1)]
	if b[0].hi == 0 {
		b[0] = e
	} else {
		b[1] = e
	}
}

// grow leaves the old table as it is: the rest of a batch still points into it.
func (c *Cache) grow() {
	old := c.buckets
	c.buckets = pages.Make[bucket](min(len(old)*4, c.maxBuckets))
	for i := range old {
		for _, e := range &old[i] {
			if e.hi != 0 {
				c.place(e)
			}
		}
	}
}

func (c *Cache) dropSpilled() {
	for i := range c.buckets {
		for way := range c.buckets[i] {
			if e := &c.buckets[i][way]; e.hi&spilled != 0 {
				*e = entry{}
			}
		}
	}
	c.spill = c.spill[:0]
}
