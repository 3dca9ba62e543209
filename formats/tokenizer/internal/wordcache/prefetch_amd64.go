package wordcache

// prefetch starts to bring the first n slots into the processor's cache. Unlike a load it does not wait,
// so many are on their way at once.
//
//go:noescape
func prefetch(slots *[Batch]*entry, n int)
