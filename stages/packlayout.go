package stages

import (
	"cmp"
	"slices"
)

// piece is a document or a part of one. Its tokens are head, ids and tail, kept apart so that adding
// BOS or EOS copies nothing. mask covers ids; a tail is a target, and a masked piece has no head.
type piece struct {
	head, ids, tail []int32
	mask            []bool
	columns         []any
	part            int
	continued       bool
	// A piece with segments or labels is never split, and has no head or tail.
	segments, labels []int32
	next             int32
}

func (p piece) len() int { return len(p.head) + len(p.ids) + len(p.tail) }

// split cuts after n tokens, which is fewer than the piece has. The rest starts with bos.
func (p piece) split(n int, bos []int32) (first, rest piece) {
	first, rest = p, p
	n -= len(p.head)
	first.ids, first.tail = p.ids[:n], nil
	rest.head, rest.ids, rest.continued = bos, p.ids[n:], true
	if p.mask != nil {
		first.mask, rest.mask = p.mask[:n], p.mask[n:]
	}
	return first, rest
}

// rowWriter builds rows from pieces and sends them in chunks. The first error stays in err.
type rowWriter struct {
	info      Info
	length    int
	send      func(Rows) error
	err       error
	continued int

	row   Row
	part  int
	chunk Rows
	bytes int
	// spare is memory for the next rows' ids, so that a row costs no allocation of its own.
	spare []int32
}

func (w *rowWriter) put(p piece) {
	if w.row.IDs == nil {
		if cap(w.spare) < w.length {
			w.spare = make([]int32, 0, max(w.length, chunkBytes/16))
		}
		w.row.IDs = w.spare
	}
	w.row.IDs = append(append(append(w.row.IDs, p.head...), p.ids...), p.tail...)
	w.row.Lengths = append(w.row.Lengths, int32(p.len()))
	if w.info.Masked {
		w.row.Mask = append(w.row.Mask, p.mask...)
		for range p.tail {
			w.row.Mask = append(w.row.Mask, true)
		}
	}
	if w.info.Paired {
		w.row.Segments, w.row.Next = append(w.row.Segments, p.segments...), append(w.row.Next, p.next)
	}
	w.row.Labels = append(w.row.Labels, p.labels...)
	if len(w.info.Columns) > 0 {
		w.row.Columns = append(w.row.Columns, p.columns)
	}
	if p.continued {
		w.continued++
	}
	w.part = max(w.part, p.part)
}

func (w *rowWriter) endRow() {
	n := len(w.row.IDs)
	if n == 0 {
		return
	}
	if w.part != w.chunk.Part || w.bytes >= chunkBytes {
		w.flush()
	}
	w.spare, w.row.IDs = w.row.IDs[n:], w.row.IDs[:n:n]
	w.chunk.Items = append(w.chunk.Items, w.row)
	w.bytes += w.row.size()
	w.row = Row{}
}

func (w *rowWriter) flush() {
	if len(w.chunk.Items) > 0 && w.err == nil {
		w.err = w.send(w.chunk)
	}
	w.chunk, w.bytes = Rows{Part: w.part}, 0
}

// single puts each piece in a row of its own.
type single struct{ w *rowWriter }

func (s single) add(p piece) {
	s.w.put(p)
	s.w.endRow()
}

func (single) flush() {}

// concat fills each row to its end, and continues a document in the next.
type concat struct {
	w   *rowWriter
	bos []int32
}

func (c *concat) add(p piece) {
	for {
		room := c.w.length - len(c.w.row.IDs)
		if p.len() > room {
			var first piece
			first, p = p.split(room, c.bos)
			c.w.put(first)
			c.w.endRow()
			continue
		}
		if c.w.put(p); p.len() == room {
			c.w.endRow()
		}
		return
	}
}

func (c *concat) flush() { c.w.endRow() }

// fit packs a window of pieces at a time, longest first, each into the fullest row that has room.
type fit struct {
	w      *rowWriter
	window []piece
	tokens int
}

// The window is large enough that the rows left part empty at its end are a small share.
const (
	fitWindowTokens = 1 << 20
	fitWindowRows   = 64
)

func (f *fit) add(p piece) {
	// The copy lets go of the chunk that the document came in.
	p.ids, p.mask = slices.Clone(p.ids), slices.Clone(p.mask)
	p.segments, p.labels = slices.Clone(p.segments), slices.Clone(p.labels)
	f.window = append(f.window, p)
	if f.tokens += p.len(); f.tokens >= max(fitWindowTokens, fitWindowRows*f.w.length) {
		f.flush()
	}
}

func (f *fit) flush() {
	order := make([]int, len(f.window))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return f.window[b].len() - f.window[a].len() })

	var rows [][]int
	var rooms []int         // the distinct amounts of room in unfilled rows, ascending
	open := map[int][]int{} // the rows with each amount
	for _, i := range order {
		size, row, room := f.window[i].len(), len(rows), f.w.length
		if at, _ := slices.BinarySearch(rooms, size); at == len(rooms) {
			rows = append(rows, nil)
		} else {
			room = rooms[at]
			last := len(open[room]) - 1
			row, open[room] = open[room][last], open[room][:last]
			if last == 0 {
				rooms = slices.Delete(rooms, at, at+1)
			}
		}
		rows[row] = append(rows[row], i)
		if room -= size; room > 0 {
			if at, found := slices.BinarySearch(rooms, room); !found {
				rooms = slices.Insert(rooms, at, room)
			}
			open[room] = append(open[room], row)
		}
	}

	// Rows go out in the order of their last pieces, not by length, so that the files keep their order.
	for _, row := range rows {
		slices.Sort(row)
	}
	slices.SortFunc(rows, func(a, b []int) int { return cmp.Compare(a[len(a)-1], b[len(b)-1]) })
	for _, row := range rows {
		for _, i := range row {
			f.w.put(f.window[i])
		}
		f.w.endRow()
	}
	f.window, f.tokens = nil, 0
}
