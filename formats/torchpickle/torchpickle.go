// Package torchpickle reads the tensors of a file written by torch.save, such as
// pytorch_model.bin, in the zip format and in the one from before PyTorch 1.6. It executes
// nothing, and reads a tensor's bytes only when asked. It knows nothing of models or of libtorch.
package torchpickle

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/flow/flow/internal/pickle"
)

// Tensor describes one tensor of a file.
type Tensor struct {
	// Name is the tensor's key. Keys of nested dicts are joined with dots.
	Name string
	// DType is spelled as safetensors spells it: F32, BF16, I64, BOOL and so on.
	DType string
	Shape []int64
	// Size is the number of bytes that Read delivers.
	Size int64
}

// File is an open file. Its methods may be called from several goroutines.
type File struct {
	path    string
	file    *os.File
	tensors []Tensor
	views   map[string]view
}

// Open reads the list of tensors in the file at path, and checks that each lies within it.
// Entries that are neither tensors nor dicts, such as a step count, are left out.
func Open(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{path: path, file: file}
	info, err := file.Stat()
	if err == nil {
		err = f.index(file, info.Size())
	}
	if err != nil {
		_ = file.Close()
		if _, ok := errors.AsType[*pickle.CodeError](err); ok {
			return nil, fmt.Errorf("%s: %w; save only the model's state_dict(), or use safetensors", path, err)
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

func (f *File) index(r io.ReaderAt, size int64) error {
	c, err := openContainer(r, size)
	if err != nil {
		return err
	}
	dict, ok := c.root.(*pickle.Dict)
	if !ok {
		return errors.New("the file does not hold a dict of tensors; save the model's state_dict()")
	}
	f.views = map[string]view{}
	if err := f.collect(c, "", dict, map[*pickle.Dict]bool{}); err != nil {
		return err
	}
	if len(f.tensors) == 0 {
		return errors.New("the file holds no tensors")
	}
	return nil
}

// maxName bounds a tensor's name, and with it the nesting of dicts.
const maxName = 1024

func (f *File) collect(c *container, prefix string, dict *pickle.Dict, seen map[*pickle.Dict]bool) error {
	if seen[dict] {
		return nil
	}
	seen[dict] = true
	for i, key := range dict.Keys {
		name, ok := pickle.Text(key)
		if n, isInt := key.(int64); isInt {
			name, ok = fmt.Sprint(n), true
		}
		if !ok || len(prefix)+len(name) > maxName {
			return fmt.Errorf("a key under %.80q is not a name of at most %d bytes", prefix, maxName)
		}
		name = prefix + name
		switch value := dict.Values[i].(type) {
		case *pickle.Dict:
			if err := f.collect(c, name+".", value, seen); err != nil {
				return err
			}
		case *pickle.Call:
			if value.Func.Module == "torch" { // a torch.Size or a torch.device
				continue
			}
			v, err := c.view(value)
			if err != nil {
				return fmt.Errorf("tensor %q: %w", name, err)
			}
			if _, twice := f.views[name]; twice {
				return fmt.Errorf("two tensors are named %q", name)
			}
			f.views[name] = v
			f.tensors = append(f.tensors, Tensor{Name: name, DType: v.dtype.name, Shape: append([]int64{}, v.shape...), Size: v.size})
		}
	}
	return nil
}

// Tensors lists the tensors in the file's order.
func (f *File) Tensors() []Tensor { return f.tensors }

// Read fills dst, whose length must be the tensor's Size, with its elements in row-major order,
// little-endian.
func (f *File) Read(name string, dst []byte) error {
	v, ok := f.views[name]
	if !ok {
		return fmt.Errorf("%s: no tensor %q", f.path, name)
	}
	if int64(len(dst)) != v.size {
		return fmt.Errorf("%s: tensor %q has %d bytes, not %d", f.path, name, v.size, len(dst))
	}
	if err := v.read(dst); err != nil {
		return fmt.Errorf("%s: tensor %q: %w", f.path, name, err)
	}
	return nil
}

// Close releases the file.
func (f *File) Close() error { return f.file.Close() }
