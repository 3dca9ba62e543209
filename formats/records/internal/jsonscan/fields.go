package jsonscan

import "strconv"

// Fields is a tree of the wanted fields. The zero value wants none.
type Fields struct {
	name     string
	position int   // name as a position in a list, or -1
	slots    []int // get this value
	below    []int // get a value inside it
	children []*Fields
}

// Add asks for the field at path in a slot. A step is a key, or a position in a list. An empty
// path is the value itself. Several paths may share a slot.
func (f *Fields) Add(slot int, path ...string) {
	for _, step := range path {
		f.below = append(f.below, slot)
		next := f.child([]byte(step))
		if next == nil {
			next = &Fields{name: step, position: -1}
			if n, err := strconv.Atoi(step); err == nil {
				next.position = n
			}
			f.children = append(f.children, next)
		}
		f = next
	}
	f.slots = append(f.slots, slot)
}

func (f *Fields) child(key []byte) *Fields {
	for _, c := range f.children {
		if c.name == string(key) {
			return c
		}
	}
	return nil
}

func (f *Fields) item(n int) *Fields {
	if f != nil {
		for _, c := range f.children {
			if c.position == n {
				return c
			}
		}
	}
	return nil
}

// Buffer hands out room from large allocations. What it has handed over is never written again.
type Buffer struct {
	// Hint is the size of the next allocation, if that is enough.
	Hint int
	free []byte
}

// Room returns at least n bytes to write to. Only those then passed to Keep stay.
func (b *Buffer) Room(n int) []byte {
	if len(b.free) < n {
		b.free = make([]byte, max(n, b.Hint))
	}
	return b.free
}

// Keep hands over the first n bytes of the last Room.
func (b *Buffer) Keep(n int) []byte {
	kept := b.free[:n:n]
	b.free = b.free[n:]
	return kept
}

// Copy hands over a copy of text.
func (b *Buffer) Copy(text []byte) []byte { return b.Keep(copy(b.Room(len(text)), text)) }
