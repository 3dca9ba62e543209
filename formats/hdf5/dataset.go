package hdf5

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// maxWidth bounds the numbers in a row.
	maxWidth = 1 << 20
	// maxChunk bounds the numbers in a chunk, which the library expands whole.
	maxChunk = 1 << 27
	// A dataset is read in bands of rows that hold between this many numbers.
	leastBand, mostBand = 1 << 18, 1 << 24
)

// From H5Tpublic.h, H5Dpublic.h and H5Spublic.h.
const (
	classInteger, classEnum      = 0, 8 // h5py stores booleans as an enum
	layoutChunked, layoutVirtual = 2, 3
	maxRank                      = 32
)

// dataset is a table of whole numbers, read from top to bottom.
type dataset struct {
	lib   *library
	name  string
	id    handle
	shape []uint64
	// bandRows is a multiple of a chunk's rows where memory allows, so that each chunk is expanded once.
	bandRows uint64
	band     []int32
	// unread is the end of band, and next the row after it.
	unread []int32
	next   uint64
}

// width is the numbers in a row, once the shape has been checked.
func (d *dataset) width() int {
	if len(d.shape) == 1 {
		return 1
	}
	return int(d.shape[1])
}

func (d *dataset) shown() string {
	return "(" + strings.ReplaceAll(strings.Trim(fmt.Sprint(d.shape), "[]"), " ", ", ") + ")"
}

// open finds the dataset's shape and checks how it is stored. It must run within library.do.
func (d *dataset) open(file handle) error {
	l := d.lib
	// What lies in another file would be no part of a cache's key.
	elsewhere := fmt.Errorf("the dataset %q is a link, or is stored in other files; copy its numbers into the shard", d.name)
	if l.linkTarget(file, d.name, nil, 0, 0) >= 0 {
		return elsewhere
	}
	if d.id = l.openDataset(file, d.name, 0); d.id < 0 {
		return fmt.Errorf("%q is not a dataset, or %w", d.name, l.failure())
	}
	var parts [3]handle
	for i, get := range []func(handle) handle{l.typeOf, l.spaceOf, l.creationOf} {
		if parts[i] = get(d.id); parts[i] < 0 {
			return l.failure()
		}
		defer l.release(parts[i])
	}
	datatype, space, creation := parts[0], parts[1], parts[2]
	if class := l.classOf(datatype); class != classInteger && class != classEnum {
		return fmt.Errorf("the dataset %q does not hold whole numbers; write it with a dtype such as i4", d.name)
	}
	if l.layout(creation) == layoutVirtual || l.externals(creation) > 0 {
		return elsewhere
	}
	var dims [maxRank]uint64
	rank := l.extent(space, &dims[0], nil)
	if rank < 0 {
		return l.failure()
	}
	if d.shape = dims[:rank]; rank == 0 || rank > 2 || rank == 2 && (dims[1] == 0 || dims[1] > maxWidth) {
		return fmt.Errorf("the dataset %q has the shape %s, not a row of 1 to %d numbers for each example", d.name, d.shown(), maxWidth)
	}
	return d.planBands(creation)
}

func (d *dataset) planBands(creation handle) error {
	l := d.lib
	chunk := [2]uint64{1, 1}
	if l.layout(creation) == layoutChunked && l.chunk(creation, 2, &chunk[0]) < 0 {
		return l.failure()
	}
	if chunk[0] == 0 || chunk[1] > maxChunk/chunk[0] {
		return fmt.Errorf("the dataset %q has chunks of over %d numbers, which is the limit; write it with chunks=True", d.name, maxChunk)
	}
	for i := range l.filters(creation) {
		var name [64]byte
		if id := l.filter(creation, uint32(i), nil, nil, nil, uintptr(len(name)), &name[0], nil); id >= 0 && l.hasFilter(id) <= 0 {
			return fmt.Errorf("the dataset %q is compressed with %q, which this libhdf5 lacks; write it with gzip, or set HDF5_PLUGIN_PATH", d.name, cString(&name[0]))
		}
	}
	width := uint64(d.width())
	d.bandRows = min(chunk[0]*(1+leastBand/width/chunk[0]), mostBand/width)
	return nil
}

// row returns the next row, which is valid until the call after.
func (d *dataset) row() ([]int32, error) {
	if len(d.unread) == 0 {
		if err := d.lib.do(d.readBand); err != nil {
			return nil, fmt.Errorf("dataset %q: %w", d.name, err)
		}
	}
	row := d.unread[:d.width()]
	d.unread = d.unread[len(row):]
	return row, nil
}

// readBand relies on the library's conversion, which turns a number beyond 32 bits into the nearest
// within them. No id, position or label is that large, so the checks on rows still catch it.
func (d *dataset) readBand() error {
	l := d.lib
	start, count := [2]uint64{d.next}, [2]uint64{min(d.bandRows, d.shape[0]-d.next), uint64(d.width())}
	size := int(count[0] * count[1])
	d.band = slices.Grow(d.band[:0], size)[:size]
	stored := l.spaceOf(d.id)
	if stored < 0 {
		return l.failure()
	}
	defer l.release(stored)
	wanted := l.newSpace(int32(len(d.shape)), &count[0], nil)
	if wanted < 0 {
		return l.failure()
	}
	defer l.release(wanted)
	if l.selectRegion(stored, 0, &start[0], nil, &count[0], nil) < 0 || l.read(d.id, l.int32Type, wanted, stored, 0, &d.band[0]) < 0 {
		return l.failure()
	}
	d.unread, d.next = d.band, d.next+count[0]
	return nil
}
