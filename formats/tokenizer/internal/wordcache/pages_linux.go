package wordcache

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// preferHugePages spares a large table a page-table walk on most lookups. It is only advice.
func preferHugePages(buckets []bucket) {
	if size := len(buckets) * int(unsafe.Sizeof(bucket{})); size >= 2<<20 {
		_ = unix.Madvise(unsafe.Slice((*byte)(unsafe.Pointer(&buckets[0])), size), unix.MADV_HUGEPAGE)
	}
}
