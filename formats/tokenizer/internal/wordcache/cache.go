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
	batchWords = 256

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

	batches [2]batch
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

type keyMasks [shortWord + 2]struct{ lo, hi, length, _ uint64 }

// masks[n] keeps the first n of 16 bytes, and marks the length. The last, for all longer words,
// gives a key that is never stored.
var masks = func() (m keyMasks) {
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

// Ends lists in buffer where the first words of a text end: at least one, and each after the one before.
type Ends = func(text string, buffer []int) []int

// AppendAll appends the ids of all the words of a text. It finds the next batch before it reads the buckets
// of this one, which gives them time to come from memory.
func (c *Cache) AppendAll(ids []int32, text string, ends Ends) []int32 {
	this, next := &c.batches[0], &c.batches[1]
	for text = c.fill(this, text, ends); this.text != ""; this, next = next, this {
		text = c.fill(next, text, ends)
		for i := 0; ; i++ {
			ids = slices.Grow(ids, (len(this.ends)-i)*inlineIDs)
			if ids, i = this.appendHits(ids, i); i == len(this.ends) {
				break
			}
			ids = c.lookup(ids, this.word(i), this.keys[i])
		}
		this.text = ""
	}
	return ids
}

// fill puts the first words of text in b, and returns the rest.
func (c *Cache) fill(b *batch, text string, ends Ends) (rest string) {
	if b.text = text; text == "" {
		return ""
	}
	b.ends = ends(text, b.buffer[:])
	mask, roomy := len(c.buckets)-1, len(b.ends)
	for ; roomy > 0 && b.start(roomy-1)+16 > len(text); roomy-- {
		k := keyOf(b.word(roomy - 1))
		b.keys[roomy-1], b.slots[roomy-1] = k, &c.buckets[k.hash()&mask][0]
	}
	b.buckets = c.buckets
	locate(b, unsafe.StringData(text), b.ends[:roomy], &c.buckets[0], mask, &masks)
	return text[b.ends[len(b.ends)-1]:]
}

// batch is some words with their keys and buckets. locate_amd64.s knows where the first two fields lie.
type batch struct {
	keys  [batchWords]key
	slots [batchWords]*entry
	// buckets keeps the table that slots point into alive, since the collector does not see assembly's stores.
	buckets []bucket
	text    string
	ends    []int
	buffer  [batchWords]int
}

func (b *batch) start(i int) int {
	if i == 0 {
		return 0
	}
	return b.ends[i-1]
}

func (b *batch) word(i int) string { return b.text[b.start(i):b.ends[i]] }

// appendHits appends the ids of the words from i on, and stops at the first that is not inline at the
// front of its bucket. It always writes four ids, for which ids must have room.
func (b *batch) appendHits(ids []int32, i int) ([]int32, int) {
	base, length := unsafe.Pointer(unsafe.SliceData(ids)), len(ids)
	for n := len(b.ends); i < n; i++ {
		k, e := b.keys[uint8(i)], b.slots[uint8(i)]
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
