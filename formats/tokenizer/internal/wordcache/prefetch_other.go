//go:build !amd64

package wordcache

// prefetch loads the first n slots in a loop that no load can hold up. Its result keeps the loads alive.
//
//go:noinline
func prefetch(slots *[Batch]*entry, n int) (sum uint64) {
	for _, e := range slots[:n] {
		sum += e.lo
	}
	return sum
}
