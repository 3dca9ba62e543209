package stages

import (
	"slices"
	"sort"

	"github.com/flow/flow/internal/cache"
	"github.com/flow/flow/internal/keyed"
)

// Dataset is a sealed set of rows that can be read in any epoch's order from any place. A cache or
// a mix sends it once.
type Dataset struct {
	rows   int
	tokens int64
	// fileEnds has the number of rows up to the end of each input file. A mix has none.
	fileEnds []int
	open     func(o ordering) cursor
}

// PortName words the type for messages about ports.
func (Dataset) PortName() string { return "a dataset (from cache or mix)" }

// InOrder returns the dataset as batches of one row each, unshuffled.
func (d Dataset) InOrder() Batches { return Batches{data: d, size: 1, perEpoch: d.rows} }

// ordering chooses among the orders of a dataset.
type ordering struct {
	seed            uint64
	shuffle, byFile bool
}

// cursor returns the row at an index of an epoch. That is a function of the shards, the ordering and
// the arguments alone, so a resume seeks instead of replaying. Reading on in order is cheap.
type cursor func(epoch, index int) (Row, error)

// windowBlocks is how many record batches are shuffled together, and so held in memory. Saved runs
// depend on the order that it gives.
var windowBlocks = 128

// span is some of the rows of one block.
type span struct{ block, from, to int }

func cacheDataset(c *cache.Cache, info Info) Dataset {
	counts := c.Counts()
	d := Dataset{rows: counts.Rows, tokens: counts.Length}
	end := 0
	for _, rows := range c.SourceRows {
		if end += rows; rows > 0 {
			d.fileEnds = append(d.fileEnds, end)
		}
	}
	d.open = func(o ordering) cursor {
		ends := []int{d.rows}
		if o.byFile {
			ends = d.fileEnds
		}
		r := &shuffler{ordering: o, cache: c, schema: rowSchema(info), blocks: c.Blocks(), ends: ends, epoch: -1}
		return r.row
	}
	return d
}

// shuffler permutes the blocks, and then the rows within each window of blocks, so that the file
// system sees large reads.
type shuffler struct {
	ordering
	cache  *cache.Cache
	schema schema[Row]
	blocks []cache.Block
	ends   []int // rows are not moved across these

	epoch   int
	windows [][]span
	starts  []int // the index of each window's first row

	window int
	places []span // of each row of the window, in order
	loaded map[int][]Row
}

func (r *shuffler) row(epoch, index int) (Row, error) {
	if epoch != r.epoch {
		r.planEpoch(epoch)
	}
	if w := sort.SearchInts(r.starts, index+1) - 1; w != r.window {
		r.enter(w)
	}
	at := r.places[index-r.starts[r.window]]
	if r.loaded[at.block] == nil {
		rows, err := r.schema.read(r.cache, r.blocks[at.block])
		if err != nil {
			return Row{}, err
		}
		r.loaded[at.block] = rows
	}
	return r.loaded[at.block][at.from], nil
}

func (r *shuffler) planEpoch(epoch int) {
	r.epoch, r.window, r.windows, r.starts = epoch, -1, nil, nil
	row, block := 0, 0
	for group, end := range r.ends {
		var spans []span
		start := row
		for row < end {
			b := r.blocks[block]
			to := min(b.Rows, end-b.FirstRow)
			spans = append(spans, span{block, row - b.FirstRow, to})
			if row = b.FirstRow + to; to == b.Rows {
				block++
			}
		}
		windows := len(spans)
		if r.shuffle {
			spans = permuted(spans, keyed.Hash(r.seed, uint64(epoch), uint64(group), 0))
			windows = (len(spans) + windowBlocks - 1) / windowBlocks
		}
		// Windows are of equal size: a last one of a block or two would be barely shuffled.
		for w := range windows {
			window := spans[w*len(spans)/windows : (w+1)*len(spans)/windows]
			r.windows, r.starts = append(r.windows, window), append(r.starts, start)
			for _, s := range window {
				start += s.to - s.from
			}
		}
	}
}

func (r *shuffler) enter(window int) {
	kept := map[int][]Row{}
	r.window, r.places = window, r.places[:0]
	for _, s := range r.windows[window] {
		kept[s.block] = r.loaded[s.block]
		for i := s.from; i < s.to; i++ {
			r.places = append(r.places, span{block: s.block, from: i})
		}
	}
	if r.loaded = kept; r.shuffle {
		r.places = permuted(r.places, keyed.Hash(r.seed, uint64(r.epoch), uint64(window), 1))
	}
}

func permuted[T any](items []T, key uint64) []T {
	out := slices.Clone(items)
	for i, j := range keyed.Permutation(len(items), key) {
		out[i] = items[j]
	}
	return out
}
