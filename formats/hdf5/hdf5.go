// Package hdf5 reads shards of BERT examples that were masked beforehand, in NVIDIA's layout and in
// ColossalAI's. It calls the system's libhdf5, which it loads when the first shard is opened. It
// knows nothing of tokenizers or graphs.
package hdf5

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/flow/flow/formats/codec"
	"github.com/flow/flow/internal/suggest"
)

// The datasets of a shard.
const (
	inputIDs = iota
	inputMask
	// maskedPositions holds the labels themselves where there is no maskedIDs.
	maskedPositions
	maskedIDs
	segmentIDs
	nextSentence
	datasetCount
)

var datasetNames = [datasetCount]string{"input_ids", "input_mask", "masked_lm_positions", "masked_lm_ids", "segment_ids", "next_sentence_labels"}

// Reader reads the rows of one shard in order. It holds a bounded number of them in memory.
type Reader struct {
	name       string
	vocabulary int
	lib        *library
	file       *os.File
	id         handle
	// datasets has nil for those that the shard lacks.
	datasets [datasetCount]*dataset
	row      uint64
}

// Open starts to read f, which must not be compressed as a whole. If vocabulary is positive, a row
// with an id that is not below it is bad. Every error about content names f.
func Open(f codec.File, vocabulary int) (*Reader, error) {
	r := &Reader{name: f.Name, vocabulary: vocabulary}
	var err error
	if r.file, _, err = f.Seekable(); err != nil {
		return nil, err
	}
	if err := r.checkSignature(); err != nil {
		_ = r.Close()
		return nil, err
	}
	if r.lib, err = shared(); err == nil {
		err = r.lib.do(r.open)
	}
	if err == nil {
		err = r.checkShapes()
	}
	if err != nil {
		_ = r.Close()
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	}
	return r, nil
}

// checkSignature says what a file is instead, which the library cannot.
func (r *Reader) checkSignature() error {
	head := make([]byte, codec.HeadSize)
	// A block of the user's own may come first, whose size is a power of two.
	for at := int64(0); ; at = max(2*at, 512) {
		n, err := r.file.ReadAt(head, at)
		if codec.IsHDF5(head[:n]) {
			return nil
		} else if err != nil {
			break
		}
	}
	n, _ := r.file.ReadAt(head, 0)
	if kind := codec.Identify(head[:n]); kind != "" {
		return fmt.Errorf("%s: this is %s data; add a decompress stage before parse", r.name, kind)
	} else if err := codec.CheckPlain(r.name, head[:n]); err != nil {
		return err
	}
	return fmt.Errorf("%s: this is not an HDF5 file, or it is cut short; fetch it again, or leave it out of fetch.paths", r.name)
}

func (r *Reader) open() error {
	l := r.lib
	access := l.newList(l.fileAccess)
	defer l.release(access)
	// The default driver insists on the file's real name, and a spooled file has none. Locks fail on
	// some network file systems, and fetch has its own check that nothing writes to the file.
	if l.useStdio(access) < 0 || l.useLocks != nil && l.useLocks(access, false, true) < 0 {
		return l.failure()
	}
	if r.id = l.openFile(fmt.Sprint("/dev/fd/", r.file.Fd()), 0, access); r.id < 0 {
		return l.failure()
	}
	for i, name := range datasetNames {
		if exists := l.exists(r.id, name, 0); exists < 0 {
			return l.failure()
		} else if exists > 0 {
			r.datasets[i] = &dataset{lib: l, name: name}
			if err := r.datasets[i].open(r.id); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Reader) checkShapes() error {
	needed := []int{inputIDs, inputMask, maskedPositions}
	if r.Paired() {
		needed = append(needed, segmentIDs)
	}
	for _, i := range needed {
		if r.datasets[i] == nil {
			return fmt.Errorf("no dataset %q; a masked shard has %s, and in NVIDIA's layout also %s",
				datasetNames[i], suggest.List(datasetNames[:maskedIDs]), suggest.List(datasetNames[maskedIDs:]))
		}
	}
	ids := r.datasets[inputIDs]
	for i, d := range r.datasets {
		if d == nil {
			continue
		}
		var fault string
		switch {
		case i != nextSentence && len(d.shape) != 2:
			fault = "it needs a row of numbers for each example"
		case d.shape[0] != ids.shape[0], (i == inputMask || i == segmentIDs) && d.width() != ids.width():
			fault = fmt.Sprintf("%q has %s", ids.name, ids.shown())
		case i == nextSentence && d.width() != 1:
			fault = "it needs one number for each example"
		case i == maskedPositions && r.datasets[maskedIDs] == nil && d.width() != ids.width():
			fault = fmt.Sprintf("without a dataset %q it must hold the labels, in the shape of %q, %s", datasetNames[maskedIDs], ids.name, ids.shown())
		case i == maskedIDs && !slices.Equal(d.shape, r.datasets[maskedPositions].shape):
			fault = fmt.Sprintf("%q has %s", datasetNames[maskedPositions], r.datasets[maskedPositions].shown())
		default:
			continue
		}
		return fmt.Errorf("the dataset %q has the shape %s, but %s; write the shard again", d.name, d.shown(), fault)
	}
	return nil
}

// Paired reports whether the shard has next-sentence labels.
func (r *Reader) Paired() bool { return r.datasets[nextSentence] != nil }

// Next returns the next row, or io.EOF after the last. After a *RowError the reading can go on.
func (r *Reader) Next() (Row, error) {
	if r.row == r.datasets[inputIDs].shape[0] {
		return Row{}, io.EOF
	}
	r.row++
	var stored storedRow
	for i, d := range r.datasets {
		if d == nil {
			continue
		}
		var err error
		if stored[i], err = d.row(); err != nil {
			return Row{}, fmt.Errorf("%s row %d: %w", r.name, r.row, err)
		}
	}
	row, err := stored.decode(r.vocabulary)
	if err != nil {
		return Row{}, &RowError{Place: fmt.Sprintf("%s row %d", r.name, r.row), Reason: err.Error(), Raw: stored.json()}
	}
	row.Number = int(r.row)
	return row, nil
}

// Close releases the file. Rows that Next has returned stay usable.
func (r *Reader) Close() error {
	var err error
	if r.id > 0 {
		err = r.lib.do(func() error {
			for _, d := range r.datasets {
				if d != nil && d.id > 0 {
					r.lib.release(d.id)
				}
			}
			if r.lib.release(r.id) < 0 {
				return r.lib.failure()
			}
			return nil
		})
		r.id = 0
	}
	return errors.Join(err, r.file.Close())
}
