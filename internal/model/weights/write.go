package weights

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/flow/flow/formats/safetensors"
	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/torch"
)

// DefaultShardBytes is the size above which a file is split.
const DefaultShardBytes = 5_000_000_000

// Item is a tensor to write.
type Item struct {
	Name  string
	DType torch.DType
	Shape []int
	// Value gives the tensor, in any type, only when its turn comes.
	Value func(*torch.Scope) (*torch.Tensor, error)

	copied []byte
}

// Live returns an item for a tensor that exists already.
func Live(name string, dtype torch.DType, t *torch.Tensor) Item {
	return Item{Name: name, DType: dtype, Shape: t.Shape(), Value: func(*torch.Scope) (*torch.Tensor, error) { return t, nil }}
}

func (item *Item) size() int {
	n := item.DType.Size()
	for _, d := range item.Shape {
		n *= d
	}
	return n
}

func (item *Item) writeTo(device *torch.Device, w io.Writer) error {
	if item.copied != nil {
		_, err := w.Write(item.copied)
		return err
	}
	return device.Do(func(s *torch.Scope) error {
		t, err := item.Value(s)
		if err == nil {
			_, err = w.Write(s.Bytes(s.ToHost(s.Cast(s.Detach(t), item.DType))))
		}
		return err
	})
}

// Folder is the content of a folder to write, by file name.
type Folder struct {
	JSON    map[string]any
	Tensors map[string][]Item
	// ShardBytes is the size above which a file is split. Zero splits none.
	ShardBytes int

	memory []byte
}

// Size is the number of bytes in the tensors.
func (f *Folder) Size() int {
	n := 0
	for _, items := range f.Tensors {
		for i := range items {
			n += items[i].size()
		}
	}
	return n
}

// Copy takes every tensor's value now, so that Write no longer needs the device. Call Free afterwards.
func (f *Folder) Copy(device *torch.Device) (err error) {
	// Mapped memory goes back to the system the moment it is freed; Go's heap and the device's pool keep theirs.
	if f.memory, err = unix.Mmap(-1, 0, f.Size(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE); err != nil {
		return fmt.Errorf("copying %d bytes of state: %w", f.Size(), err)
	}
	rest := sliceWriter(f.memory)
	for _, items := range f.Tensors {
		for i := range items {
			place := rest[:items[i].size()]
			if err := items[i].writeTo(device, &rest); err != nil {
				f.Free()
				return err
			}
			items[i].copied = place
		}
	}
	return nil
}

type sliceWriter []byte

func (w *sliceWriter) Write(p []byte) (int, error) {
	n := copy(*w, p)
	*w = (*w)[n:]
	return n, nil
}

// Free releases what Copy took, and empties the folder.
func (f *Folder) Free() {
	if f.memory != nil {
		_ = unix.Munmap(f.memory) // fails only for memory that was never mapped
	}
	*f = Folder{}
}

// Sum identifies a file's content.
type Sum struct {
	Bytes int64  `json:"bytes"`
	XXH3  string `json:"xxh3"`
}

type summer struct {
	hash  xxh3.Hasher
	bytes int64
}

func (s *summer) Write(p []byte) (int, error) {
	s.bytes += int64(len(p))
	return s.hash.Write(p)
}

func (s *summer) sum() Sum { return Sum{s.bytes, fmt.Sprintf("%016x", s.hash.Sum64())} }

// SumOf reads r to its end.
func SumOf(r io.Reader) (Sum, error) {
	var s summer
	_, err := io.CopyBuffer(&s, struct{ io.Reader }{r}, make([]byte, 1<<20))
	return s.sum(), err
}

// Write writes and syncs the files, and returns their sums by name.
func (f *Folder) Write(device *torch.Device, dir string) (map[string]Sum, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	files := map[string]func(io.Writer) error{}
	for name, value := range f.JSON {
		files[name] = jsonFile(value)
	}
	for name, items := range f.Tensors {
		shards := split(items, f.ShardBytes)
		if len(shards) == 1 {
			files[name] = tensorFile(device, items)
			continue
		}
		where, total := map[string]string{}, 0
		for i, shard := range shards {
			file := fmt.Sprintf("%s-%05d-of-%05d.safetensors", strings.TrimSuffix(name, ".safetensors"), i+1, len(shards))
			files[file] = tensorFile(device, shard)
			for _, item := range shard {
				where[item.Name] = file
				total += item.size()
			}
		}
		files[name+".index.json"] = jsonFile(map[string]any{"metadata": map[string]int{"total_size": total}, "weight_map": where})
	}
	sums := map[string]Sum{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		var s summer
		err := atomicfile.Write(filepath.Join(dir, name), func(w io.Writer) error { return files[name](io.MultiWriter(w, &s)) })
		if err != nil {
			return nil, err
		}
		sums[name] = s.sum()
	}
	return sums, nil
}

func split(items []Item, limit int) [][]Item {
	var shards [][]Item
	start, size := 0, 0
	for i := range items {
		if limit > 0 && i > start && size+items[i].size() > limit {
			shards, start, size = append(shards, items[start:i]), i, 0
		}
		size += items[i].size()
	}
	return append(shards, items[start:])
}

func jsonFile(value any) func(io.Writer) error {
	return func(w io.Writer) error {
		enc := json.NewEncoder(w)
		enc.SetIndent("", "  ")
		enc.SetEscapeHTML(false)
		return enc.Encode(value)
	}
}

func tensorFile(device *torch.Device, items []Item) func(io.Writer) error {
	items = slices.Clone(items)
	slices.SortStableFunc(items, func(a, b Item) int { return cmp.Compare(b.DType.Size(), a.DType.Size()) })
	return func(file io.Writer) error {
		header := make([]safetensors.Tensor, len(items))
		for i, item := range items {
			header[i] = safetensors.Tensor{Name: item.Name, DType: dtypeNames[item.DType]}
			for _, n := range item.Shape {
				header[i].Shape = append(header[i].Shape, int64(n))
			}
		}
		w, err := safetensors.NewWriter(file, header, map[string]string{"format": "pt"})
		if err != nil {
			return err
		}
		for i := range items {
			if err := items[i].writeTo(device, w); err != nil {
				return err
			}
		}
		return w.Close()
	}
}
