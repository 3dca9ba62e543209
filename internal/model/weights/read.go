// Package weights moves named tensors between files and a device, one tensor at a time: safetensors
// and pickled files, whole or sharded. It must not know what the names mean.
package weights

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/flow/flow/formats/safetensors"
	"github.com/flow/flow/formats/torchpickle"
	"github.com/flow/flow/internal/torch"
)

const maxIndexBytes = 64 << 20

var dtypeNames = map[torch.DType]string{
	torch.Float64: "F64", torch.Float32: "F32", torch.Float16: "F16", torch.BFloat16: "BF16", torch.Uint8: "U8",
}

// Stored is a tensor in a file.
type Stored struct {
	Path  string
	name  string
	dtype string
	shape []int64
	read  func(dst []byte) error
}

// Shape returns the size of each dimension.
func (t Stored) Shape() []int {
	shape := make([]int, len(t.shape))
	for i, n := range t.shape {
		shape[i] = int(n)
	}
	return shape
}

// DType returns the type of the elements, or an error if it is neither a plain float nor a byte.
func (t Stored) DType() (torch.DType, error) {
	for dtype, name := range dtypeNames {
		if name == t.dtype {
			return dtype, nil
		}
	}
	return 0, fmt.Errorf("%s: tensor %q is %s; use a copy of the model that is not quantized", t.Path, t.name, t.dtype)
}

// Into reads the tensor into dst, which is contiguous and has its shape, and any type and device.
func (t Stored) Into(s *torch.Scope, dst *torch.Tensor) error {
	dtype, err := t.DType()
	if err != nil {
		return err
	}
	if !slices.Equal(dst.Shape(), t.Shape()) {
		return fmt.Errorf("%s: tensor %q has the shape %v, not %v", t.Path, t.name, t.shape, dst.Shape())
	}
	return s.Try(func(s *torch.Scope) error {
		if dtype == dst.DType() && !s.Device().Info().CUDA {
			return t.read(s.Bytes(dst))
		}
		host := s.HostEmpty(dtype, t.Shape()...)
		if err := t.read(s.Bytes(host)); err != nil {
			return err
		}
		s.Copy(dst, host)
		return nil
	})
}

// Files is a set of open weight files, of either format, seen as one table of tensors.
type Files struct {
	Tensors map[string]Stored
	// Path is the one file, or the index.
	Path string
	open []io.Closer
}

// Open opens the first of the named files that dir holds, whole or as an index of shards.
func Open(dir string, names ...string) (*Files, error) {
	for _, name := range names {
		for _, path := range []string{filepath.Join(dir, name), filepath.Join(dir, name+".index.json")} {
			if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
				continue
			}
			f := &Files{Tensors: map[string]Stored{}, Path: path}
			open := f.addFile
			if strings.HasSuffix(path, ".json") {
				open = f.addShards
			}
			if err := open(path); err != nil {
				f.Close()
				return nil, err
			}
			return f, nil
		}
	}
	return nil, fmt.Errorf("%s has no weights: it needs %s", dir, strings.Join(names, " or "))
}

// Close closes the files. They were only read, so that cannot lose anything.
func (f *Files) Close() {
	for _, file := range f.open {
		_ = file.Close()
	}
}

func (f *Files) addShards(path string) error {
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	f.open = append(f.open, file)
	if err := json.NewDecoder(io.LimitReader(file, maxIndexBytes)).Decode(&index); err != nil {
		return fmt.Errorf("%s: not an index of shards: %w", path, err)
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	if len(shards) == 0 {
		return fmt.Errorf("%s: weight_map names no shards", path)
	}
	for _, shard := range shards {
		if !filepath.IsLocal(shard) {
			return fmt.Errorf("%s: the shard %q lies outside the model's folder", path, shard)
		}
		if err := f.addFile(filepath.Join(filepath.Dir(path), shard)); err != nil {
			return err
		}
	}
	return nil
}

func (f *Files) addFile(path string) error {
	// Opening a pipe or a device could block for ever.
	if info, err := os.Stat(path); err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return fmt.Errorf("%s: not a regular file", path)
	}
	if strings.HasSuffix(path, ".safetensors") {
		return f.addSafetensors(path)
	}
	file, err := torchpickle.Open(path)
	if err != nil {
		return err
	}
	f.open = append(f.open, file)
	for _, t := range file.Tensors() {
		read := func(dst []byte) error { return file.Read(t.Name, dst) }
		if err := f.add(Stored{path, t.Name, t.DType, t.Shape, read}); err != nil {
			return err
		}
	}
	return nil
}

func (f *Files) addSafetensors(path string) error {
	file, err := safetensors.Open(path)
	if err != nil {
		return err
	}
	f.open = append(f.open, file)
	for _, t := range file.Tensors() {
		read := func(dst []byte) error {
			data, err := file.Data(t.Name)
			if err == nil {
				_, err = io.ReadFull(data, dst)
			}
			if err != nil {
				return fmt.Errorf("%s: tensor %q: %w", path, t.Name, err)
			}
			return nil
		}
		if err := f.add(Stored{path, t.Name, t.DType, t.Shape, read}); err != nil {
			return err
		}
	}
	return nil
}

func (f *Files) add(t Stored) error {
	if first, twice := f.Tensors[t.name]; twice {
		return fmt.Errorf("%s: tensor %q is also in %s", t.Path, t.name, first.Path)
	}
	f.Tensors[t.name] = t
	return nil
}
