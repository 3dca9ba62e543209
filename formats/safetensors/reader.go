// Package safetensors reads and writes the safetensors format: an 8-byte length, a JSON header and the
// tensors' little-endian bytes. It owns the file's layout and its checks. It knows nothing of models,
// shards or any tensor library.
package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
)

const (
	maxHeader   = 100_000_000 // the limit that the format sets
	metadataKey = "__metadata__"
)

// Tensor describes one tensor of a file.
type Tensor struct {
	Name string
	// DType is spelled as in the file: "F32", "BF16", "I8" and so on.
	DType string
	Shape []int64
}

var elementBytes = map[string]int64{
	"BOOL": 1, "U8": 1, "I8": 1, "F8_E5M2": 1, "F8_E4M3": 1, "F8_E8M0": 1,
	"I16": 2, "U16": 2, "F16": 2, "BF16": 2,
	"I32": 4, "U32": 4, "F32": 4,
	"I64": 8, "U64": 8, "F64": 8, "C64": 8,
}

func (t Tensor) bytes() (int64, error) {
	n, ok := elementBytes[t.DType]
	if !ok {
		return 0, fmt.Errorf("tensor %q has the unsupported dtype %q", t.Name, t.DType)
	}
	for _, d := range t.Shape {
		if d < 0 || d > 0 && n > math.MaxInt64/d {
			return 0, fmt.Errorf("tensor %q has the impossible shape %v", t.Name, t.Shape)
		}
		n *= d
	}
	return n, nil
}

// entry is a tensor as the header spells it. Offsets count from the end of the header.
type entry struct {
	DType   string  `json:"dtype"`
	Shape   []int64 `json:"shape"`
	Offsets []int64 `json:"data_offsets"`
}

// Reader gives the tensors of one file. It is safe for concurrent use.
type Reader struct {
	file     *os.File
	start    int64
	tensors  []Tensor
	entries  map[string]entry
	metadata map[string]string
}

// Open reads and checks the header: each tensor's bytes must match its shape, and together they must
// cover the rest of the file exactly once.
func Open(path string) (*Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r := &Reader{file: file}
	info, err := file.Stat()
	if err == nil {
		err = r.readHeader(file, info.Size())
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// Tensors lists the tensors in the order of their bytes.
func (r *Reader) Tensors() []Tensor { return r.tensors }

// Metadata returns the header's free text, or nil.
func (r *Reader) Metadata() map[string]string { return r.metadata }

// Data returns a reader of one tensor's bytes, valid until Close.
func (r *Reader) Data(name string) (*io.SectionReader, error) {
	e, ok := r.entries[name]
	if !ok {
		return nil, fmt.Errorf("%s: no tensor %q", r.file.Name(), name)
	}
	return io.NewSectionReader(r.file, r.start+e.Offsets[0], e.Offsets[1]-e.Offsets[0]), nil
}

// Close closes the file.
func (r *Reader) Close() error { return r.file.Close() }

func (r *Reader) readHeader(file io.ReaderAt, size int64) error {
	var first [32]byte
	n, err := file.ReadAt(first[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	length := binary.LittleEndian.Uint64(first[:])
	if n < 10 || length > maxHeader || first[8] != '{' {
		return errors.New(whatInstead(first[:n]))
	}
	r.start = 8 + int64(length)
	if r.start > size {
		return fmt.Errorf("cut short: the header needs %d bytes and the file has %d", r.start, size)
	}
	if err := r.decodeHeader(json.NewDecoder(io.NewSectionReader(file, 8, int64(length)))); err != nil {
		return fmt.Errorf("broken header: %w", err)
	}
	return r.checkOffsets(size - r.start)
}

func whatInstead(first []byte) string {
	switch text := bytes.ToLower(bytes.TrimSpace(first)); {
	case bytes.HasPrefix(text, []byte("version https://git-lfs")):
		return "a Git LFS pointer, not the weights; run `git lfs pull`"
	case bytes.HasPrefix(text, []byte("<!doctype")), bytes.HasPrefix(text, []byte("<html")):
		return "an HTML page, not the weights; download the file again"
	case bytes.HasPrefix(first, []byte("PK\x03\x04")):
		return "a zip archive such as torch.save writes, not a safetensors file"
	}
	return "not a safetensors file"
}

// decodeHeader goes key by key, because decoding into a map would hide a name that comes twice.
func (r *Reader) decodeHeader(dec *json.Decoder) error {
	if _, err := dec.Token(); err != nil {
		return err
	}
	r.entries = map[string]entry{}
	for dec.More() {
		key, err := dec.Token()
		if err != nil {
			return err
		}
		name, _ := key.(string)
		if name == metadataKey {
			if err := dec.Decode(&r.metadata); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			continue
		}
		var e entry
		if err := dec.Decode(&e); err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
		if _, twice := r.entries[name]; twice {
			return fmt.Errorf("tensor %q comes twice", name)
		}
		if len(e.Offsets) != 2 || e.Shape == nil {
			return fmt.Errorf("tensor %q needs a shape and two data_offsets", name)
		}
		r.entries[name] = e
		r.tensors = append(r.tensors, Tensor{Name: name, DType: e.DType, Shape: e.Shape})
	}
	if _, err := dec.Token(); err != nil {
		return err
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return errors.New("text follows the JSON object")
	}
	return nil
}

func (r *Reader) checkOffsets(have int64) error {
	slices.SortFunc(r.tensors, func(a, b Tensor) int {
		return cmp.Or(slices.Compare(r.entries[a.Name].Offsets, r.entries[b.Name].Offsets), cmp.Compare(a.Name, b.Name))
	})
	var end int64
	for _, t := range r.tensors {
		need, err := t.bytes()
		if err != nil {
			return err
		}
		from, to := r.entries[t.Name].Offsets[0], r.entries[t.Name].Offsets[1]
		switch {
		case from != end:
			return fmt.Errorf("tensor %q starts at offset %d, but the data before it ends at %d", t.Name, from, end)
		case to < from || to-from != need:
			return fmt.Errorf("tensor %q has offsets %d to %d, but %s %v takes %d bytes", t.Name, from, to, t.DType, t.Shape, need)
		case to > have:
			return fmt.Errorf("cut short: tensor %q ends at offset %d of %d", t.Name, to, have)
		}
		end = to
	}
	if end != have {
		return fmt.Errorf("%d bytes follow the last tensor", have-end)
	}
	return nil
}
