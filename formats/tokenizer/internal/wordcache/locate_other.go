//go:build !amd64

package wordcache

import (
	"encoding/binary"
	"unsafe"
)

// locate fills b for the words that end at ends, each of which has 16 bytes of text from its start. No
// branch here waits for a bucket, so the processor loads many at once. The result keeps those loads alive.
//
//go:noinline
func locate(b *batch, text *byte, ends []int, buckets *bucket, mask int, masks *keyMasks) (touched uint64) {
	start, table := 0, unsafe.Slice(buckets, mask+1)
	for i, end := range ends {
		m := &masks[min(uint(end-start), shortWord+1)]
		word := (*[16]byte)(unsafe.Add(unsafe.Pointer(text), start))
		k := key{binary.LittleEndian.Uint64(word[:]) & m.lo, binary.LittleEndian.Uint64(word[8:])&m.hi | m.length}
		e := &table[k.hash()&mask][0]
		b.keys[uint8(i)], b.slots[uint8(i)], start = k, e, end
		touched += e.lo
	}
	return touched
}
