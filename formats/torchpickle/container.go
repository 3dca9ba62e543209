package torchpickle

import (
	"archive/zip"
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/flow/flow/internal/pickle"
)

// The largest real state dicts describe about 100,000 tensors, at some 1.5 KB each by this estimate.
var pickleOptions = pickle.Options{Allow: allowed, MaxMemory: 256 << 20}

// legacyMagic is the first pickle of a file in the old format.
const legacyMagic = pickle.BigInt("119547037146038801333356")

// container is what both formats come down to: a pickle, and storages by key.
type container struct {
	root     pickle.Value
	storages map[string]storage
	size     int64
}

// storage is a run of bytes that tensors are views of.
type storage struct {
	data io.ReaderAt
	size int64
}

func openContainer(r io.ReaderAt, size int64) (*container, error) {
	head := make([]byte, min(size, 64))
	if _, err := io.ReadFull(io.NewSectionReader(r, 0, size), head); err != nil {
		return nil, err
	}
	switch {
	case bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return openZip(r, size)
	case bytes.HasPrefix(head, []byte{0x80}):
		return openLegacy(r, size)
	case bytes.HasPrefix(head, []byte("version https://git-lfs")):
		return nil, errors.New("this is a Git LFS pointer, not the weights; run `git lfs pull`")
	case len(head) > 8 && head[8] == '{' && head[7] == 0:
		return nil, errors.New("this is a safetensors file; give it a name that ends in .safetensors")
	}
	return nil, fmt.Errorf("not a file from torch.save: it starts with %.24q", head)
}

func openZip(r io.ReaderAt, size int64) (*container, error) {
	archive, err := zip.NewReader(r, size)
	if err != nil {
		return nil, fmt.Errorf("the file is cut short or damaged (%w); download it again", err)
	}
	c := &container{storages: map[string]storage{}, size: size}
	var description *zip.File
	for _, entry := range archive.File {
		_, name, _ := strings.Cut(entry.Name, "/")
		key, isStorage := strings.CutPrefix(name, "data/")
		switch {
		case isStorage && key != "":
			if c.storages[key], err = zipStorage(r, size, entry); err != nil {
				return nil, err
			}
		case name == "data.pkl":
			description = entry
		case name == "constants.pkl":
			return nil, errors.New("this is a TorchScript program; save the model's state_dict()")
		case name == "byteorder":
			order, err := zipStorage(r, size, entry)
			if err != nil {
				return nil, err
			}
			if order.size != int64(len("little")) {
				return nil, errBigEndian
			}
		}
	}
	if description == nil {
		return nil, errors.New("a zip archive without data.pkl is not a file from torch.save")
	}
	s, err := zipStorage(r, size, description)
	if err != nil {
		return nil, err
	}
	c.root, _, err = pickle.Load(bufio.NewReader(io.NewSectionReader(s.data, 0, s.size)), pickleOptions)
	return c, err
}

var errBigEndian = errors.New("the file was saved on a big-endian machine; convert it to safetensors there")

func zipStorage(r io.ReaderAt, size int64, entry *zip.File) (storage, error) {
	if entry.Method != zip.Store {
		return storage{}, fmt.Errorf("entry %q is compressed, which torch.save never does; load the file in PyTorch and save it again", entry.Name)
	}
	offset, err := entry.DataOffset()
	if err != nil || offset > size || entry.UncompressedSize64 > uint64(size-offset) {
		return storage{}, fmt.Errorf("entry %q is damaged; download the file again", entry.Name)
	}
	n := int64(entry.UncompressedSize64)
	return storage{io.NewSectionReader(r, offset, n), n}, nil
}

// openLegacy reads five pickles (a magic number, a version, facts about the machine, the object,
// the storages' keys) and finds the storages after them, each led by its count of elements.
func openLegacy(r io.ReaderAt, size int64) (*container, error) {
	in := bufio.NewReader(io.NewSectionReader(r, 0, size))
	var parts [5]pickle.Value
	var offset int64
	for i := range parts {
		v, n, err := pickle.Load(in, pickleOptions)
		if err != nil {
			return nil, err
		}
		if magic, _ := v.(pickle.BigInt); i == 0 && magic != legacyMagic {
			return nil, errors.New("this pickle is not a file from torch.save")
		}
		parts[i], offset = v, offset+n
	}
	if facts, ok := parts[2].(*pickle.Dict); ok {
		for i, key := range facts.Keys {
			name, _ := pickle.Text(key)
			if little, _ := facts.Values[i].(bool); name == "little_endian" && !little {
				return nil, errBigEndian
			}
		}
	}
	c := &container{root: parts[3], storages: map[string]storage{}, size: size}
	widths := storageWidths(c.root)
	keys, _ := pickle.Items(parts[4])
	for _, k := range keys {
		key, _ := pickle.Text(k)
		width := widths[key]
		if width == 0 {
			return nil, fmt.Errorf("the file is damaged: no tensor uses storage %.40q", key)
		}
		var word [8]byte
		_, err := r.ReadAt(word[:], offset)
		offset += 8
		count := binary.LittleEndian.Uint64(word[:])
		if err != nil || count > uint64((size-offset)/width) {
			return nil, errors.New("the file is cut short; download it again")
		}
		n := int64(count) * width
		c.storages[key] = storage{io.NewSectionReader(r, offset, n), n}
		offset += n
	}
	return c, nil
}

// storageWidths finds the element size of every storage that root refers to. The old format
// gives lengths in elements, so even a storage that nobody reads must be known to be skipped.
func storageWidths(root pickle.Value) map[string]int64 {
	widths := map[string]int64{}
	seen := map[*pickle.Value]bool{}
	for todo := []pickle.Value{root}; len(todo) > 0; {
		v := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		children, _ := pickle.Items(v)
		switch v := v.(type) {
		case *pickle.Dict:
			children = v.Values
		case *pickle.Call:
			children = v.Args
		case pickle.Persistent:
			if ref, ok := parseStorageRef(v); ok {
				widths[ref.key] = ref.dtype.width
			}
		}
		if len(children) > 0 && !seen[&children[0]] {
			seen[&children[0]] = true
			todo = append(todo, children...)
		}
	}
	return widths
}
