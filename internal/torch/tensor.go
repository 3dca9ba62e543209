package torch

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/flow/flow/internal/torch/bridge"
)

// A DType is the type of a tensor's elements.
type DType int

// The values are libtorch's.
const (
	Uint8    DType = 0
	Int8     DType = 1
	Int16    DType = 2
	Int32    DType = 3
	Int64    DType = 4
	Float16  DType = 5
	Float32  DType = 6
	Float64  DType = 7
	Bool     DType = 11
	BFloat16 DType = 15
)

var dtypes = map[DType]struct {
	name string
	size int
}{
	Uint8: {"uint8", 1}, Int8: {"int8", 1}, Int16: {"int16", 2}, Int32: {"int32", 4}, Int64: {"int64", 8},
	Float16: {"float16", 2}, Float32: {"float32", 4}, Float64: {"float64", 8}, Bool: {"bool", 1}, BFloat16: {"bfloat16", 2},
}

// Size is the number of bytes in an element.
func (d DType) Size() int { return dtypes[d].size }

// String is PyTorch's name for the type.
func (d DType) String() string { return dtypes[d].name }

// A Tensor is a handle on a libtorch tensor. It is freed with the scope that made it, unless retained.
type Tensor struct {
	handle uintptr
	dtype  DType
	shape  []int
	lib    *bridge.Library
	owner  *Scope // nil once retained or freed
}

// DType returns the type of the elements.
func (t *Tensor) DType() DType { return t.dtype }

// Shape returns the size of each dimension.
func (t *Tensor) Shape() []int { return slices.Clone(t.shape) }

// Dim returns the size of one dimension; -1 is the last.
func (t *Tensor) Dim(i int) int {
	if i < -len(t.shape) || i >= len(t.shape) {
		failf("a tensor %v has no dimension %d", t, i)
	}
	return t.shape[(i+len(t.shape))%len(t.shape)]
}

// Len returns the number of elements.
func (t *Tensor) Len() int {
	n := 1
	for _, size := range t.shape {
		n *= size
	}
	return n
}

func (t *Tensor) String() string { return fmt.Sprint(t.dtype, t.shape) }

// Retain takes t from its scope and returns it. It then lives until Free.
func (t *Tensor) Retain() *Tensor {
	if t != nil {
		t.owner = nil
	}
	return t
}

// Free releases t now. Freeing nil, or twice, does nothing. Any goroutine may free a retained tensor.
func (t *Tensor) Free() {
	if t != nil && t.handle != 0 {
		t.lib.Free([]uintptr{t.handle})
		t.handle, t.owner = 0, nil
	}
}

// Empty returns a tensor on the device with arbitrary content.
func (s *Scope) Empty(dtype DType, shape ...int) *Tensor {
	return s.Op("empty.memory_format", shape, dtype, nil, s.device.info.Name)
}

// Zeros returns a tensor of zeros on the device.
func (s *Scope) Zeros(dtype DType, shape ...int) *Tensor {
	return s.Op("zeros", shape, dtype, nil, s.device.info.Name)
}

// Full returns a tensor on the device with one value throughout.
func (s *Scope) Full(dtype DType, value float64, shape ...int) *Tensor {
	return s.Op("full", shape, value, dtype, nil, s.device.info.Name)
}

// Randn returns fp32 draws from the standard normal distribution, on the device. See Seed.
func (s *Scope) Randn(shape ...int) *Tensor {
	return s.Op("randn", shape, Float32, nil, s.device.info.Name)
}

// HostEmpty returns a tensor in host memory with arbitrary content. Fill its Bytes, then Copy it
// or call ToDevice.
func (s *Scope) HostEmpty(dtype DType, shape ...int) *Tensor {
	return s.Op("empty.memory_format", shape, dtype, nil, "cpu")
}

// ToDevice returns t on the scope's device, without a copy if it is there.
func (s *Scope) ToDevice(t *Tensor) *Tensor { return s.Op("to.device", t, s.device.info.Name, t.dtype) }

// ToHost returns t detached, contiguous and in host memory, without a copy if it is so already.
func (s *Scope) ToHost(t *Tensor) *Tensor {
	return s.Compute(func(s *Scope) *Tensor { return s.Contiguous(s.Op("to.device", s.Detach(t), "cpu", t.dtype)) })
}

// Bytes shows the storage of a contiguous host tensor, without a copy. Any goroutine may read or
// write it while t lives.
func (s *Scope) Bytes(t *Tensor) []byte {
	return bridge.Slice[byte](uintptr(s.integer("flow::address", t)), t.Len()*t.dtype.Size())
}

// FromBytes copies little-endian elements into a tensor on the device.
func (s *Scope) FromBytes(data []byte, dtype DType, shape ...int) *Tensor {
	return s.Compute(func(s *Scope) *Tensor {
		// From pinned memory a copy joins the GPU's queue instead of waiting for it to drain.
		// libtorch never unpins, so this is for batches and not for weights.
		pin := s.device.info.CUDA && len(data) <= 4<<20
		host := s.Op("empty.memory_format", shape, dtype, nil, "cpu", pin)
		if host.Len()*dtype.Size() != len(data) {
			failf("%d bytes do not make a tensor %v", len(data), host)
		}
		copy(s.Bytes(host), data)
		return s.Op("to.device", host, s.device.info.Name, dtype, pin)
	})
}

func fromSlice[T any](s *Scope, values []T, dtype DType, shape []int) *Tensor {
	if len(shape) == 0 {
		shape = []int{len(values)}
	}
	return s.FromBytes(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*dtype.Size()), dtype, shape...)
}

// FromFloats copies values into an fp32 tensor on the device. With no shape it is a vector.
func (s *Scope) FromFloats(values []float32, shape ...int) *Tensor {
	return fromSlice(s, values, Float32, shape)
}

// FromInts copies values into an int64 tensor on the device. With no shape it is a vector.
func (s *Scope) FromInts(values []int64, shape ...int) *Tensor {
	return fromSlice(s, values, Int64, shape)
}

func toSlice[T any](s *Scope, t *Tensor, dtype DType) []T {
	values := make([]T, t.Len())
	s.Nested(func(s *Scope) {
		host := s.ToHost(s.Cast(s.Detach(t), dtype))
		copy(values, bridge.Slice[T](uintptr(s.integer("flow::address", host)), len(values)))
	})
	return values
}

// Floats copies t's elements out as float32, whatever its type and device.
func (s *Scope) Floats(t *Tensor) []float32 { return toSlice[float32](s, t, Float32) }

// Ints copies t's elements out as int64, whatever its type and device.
func (s *Scope) Ints(t *Tensor) []int64 { return toSlice[int64](s, t, Int64) }

// Item returns the value of a tensor with one element. It waits for the device.
func (s *Scope) Item(t *Tensor) float64 {
	if t.Len() != 1 {
		failf("Item takes a tensor with one element, not %v", t)
	}
	return toSlice[float64](s, t, Float64)[0]
}
