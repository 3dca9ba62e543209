package stages

import (
	"fmt"
	"unsafe"

	"github.com/zeebo/xxh3"
)

// Splits are part of what users rely on between releases: these hashes must never change.

func textHash(text string) uint64 { return xxh3.HashString(text) }

// identity returns the hash of a document's text, or of its ids if it never had a text.
func (info Info) identity(d *Doc) uint64 {
	switch {
	case info.Content != Tokens:
		return textHash(d.Text)
	case info.Hashed:
		return d.TextHash
	}
	return xxh3.Hash(idBytes(d.IDs))
}

// columnText writes a column's value so that 7 and "7" are the same.
func columnText(v any) string {
	if v == nil {
		return ""
	}
	return fmt.Sprint(v)
}

func idBytes(ids []int32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(ids))), 4*len(ids))
}
