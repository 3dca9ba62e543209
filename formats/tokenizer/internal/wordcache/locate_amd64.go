package wordcache

// locate fills b for the words that end at ends, each of which has 16 bytes of text from its start. It
// prefetches their buckets, which Go has no way to do.
//
//go:noescape
func locate(b *batch, text *byte, ends []int, buckets *bucket, mask int, masks *keyMasks)
