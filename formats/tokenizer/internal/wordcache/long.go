package wordcache

import (
	"slices"
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/flow/flow/formats/tokenizer/internal/pages"
)

const longestWord = 256 // longer ones hardly ever come again

// longWords remembers the words that do not fit in a key. When it is full it forgets them all.
type longWords struct {
	slots []longSlot
	// records holds for each word its length, its number of ids, its bytes and its ids.
	records []int32
	limit   int // of len(records)
	count   int
}

type longSlot struct {
	hash uint32
	next uint32 // the record's offset plus one; zero in an empty slot
}

func (l *longWords) append(ids []int32, word string, encode func([]int32, string) []int32) []int32 {
	if len(word) > longestWord {
		return encode(ids, word)
	}
	if l.count*2 >= len(l.slots) || len(l.records) > l.limit {
		l.makeRoom()
	}
	hash, cells := uint32(xxh3.HashString(word)), (len(word)+3)/4
	i := int(hash) & (len(l.slots) - 1)
	for ; l.slots[i].next != 0; i = (i + 1) & (len(l.slots) - 1) {
		if l.slots[i].hash != hash {
			continue
		}
		if r := l.records[l.slots[i].next-1:]; string(asBytes(r[2:])[:r[0]]) == word {
			return append(ids, r[2+cells:][:r[1]]...)
		}
	}
	start, at := len(ids), len(l.records)
	ids = encode(ids, word)
	l.records = append(l.records, int32(len(word)), int32(len(ids)-start))
	l.records = slices.Grow(l.records, cells)[:at+2+cells]
	copy(asBytes(l.records[at+2:]), word)
	l.records = append(l.records, ids[start:]...)
	l.slots[i] = longSlot{hash, uint32(at) + 1}
	l.count++
	return ids
}

func (l *longWords) makeRoom() {
	if len(l.records) > l.limit {
		clear(l.slots)
		l.records, l.count = l.records[:0], 0
		return
	}
	old := l.slots
	l.slots = pages.Make[longSlot](max(256, len(old)*2))
	for _, s := range old {
		if s.next == 0 {
			continue
		}
		i := int(s.hash)
		for l.slots[i&(len(l.slots)-1)].next != 0 {
			i++
		}
		l.slots[i&(len(l.slots)-1)] = s
	}
}

func asBytes(cells []int32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(cells))), len(cells)*4)
}
