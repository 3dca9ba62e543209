package bridge

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"
)

// ErrOutOfMemory marks an operator that could not allocate, on the host or on the device.
var ErrOutOfMemory = errors.New("out of memory")

// The kinds of value and of outcome, as in csrc/bridge.h and csrc/wire.cpp.
const (
	kindNone = iota
	kindInt
	kindFloat
	kindBool
	kindString
	kindTensor
	kindInts
	kindTensors
	kindNamed

	statusOK          = 0
	statusOutOfMemory = 2
)

// A Library is a loaded bridge.
type Library struct{ call, free, thread uintptr }

// Open loads the library at path, and with it libtorch.
func Open(path string) (*Library, error) {
	saveSignals()
	defer RestoreSignals()
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	if err != nil {
		return nil, fmt.Errorf("loading libtorch: %w", err)
	}
	var l Library
	for name, symbol := range map[string]*uintptr{"flow_call": &l.call, "flow_free": &l.free, "flow_thread": &l.thread} {
		if *symbol, err = purego.Dlsym(handle, name); err != nil {
			return nil, fmt.Errorf("loading %s: %w", path, err)
		}
	}
	return &l, nil
}

// Thread identifies the calling OS thread.
func (l *Library) Thread() uintptr {
	id, _, _ := purego.SyscallN(l.thread)
	return id
}

// Free releases tensors. Any thread may call it.
func (l *Library) Free(handles []uintptr) {
	if len(handles) > 0 {
		purego.SyscallN(l.free, uintptr(unsafe.Pointer(&handles[0])), uintptr(len(handles)))
	}
}

// Args packs an operator's arguments, so that a call crosses into C++ once.
type Args []int64

// None adds an absent value.
func (a *Args) None() { *a = append(*a, kindNone) }

// Int adds an integer.
func (a *Args) Int(v int64) { *a = append(*a, kindInt, v) }

// Float adds a real number.
func (a *Args) Float(v float64) { *a = append(*a, kindFloat, int64(math.Float64bits(v))) }

// Bool adds a truth value.
func (a *Args) Bool(v bool) {
	*a = append(*a, kindBool, 0)
	if v {
		(*a)[len(*a)-1] = 1
	}
}

// Text adds a string.
func (a *Args) Text(v string) {
	words := make([]int64, (len(v)+7)/8)
	copy(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), len(v)), v)
	*a = append(append(*a, kindString, int64(len(v))), words...)
}

// Tensor adds a tensor.
func (a *Args) Tensor(handle uintptr) { *a = append(*a, kindTensor, int64(handle)) }

// Ints adds a list of integers.
func (a *Args) Ints(v []int) {
	*a = append(*a, kindInts, int64(len(v)))
	for _, i := range v {
		*a = append(*a, int64(i))
	}
}

// Tensors makes a list of the next n values.
func (a *Args) Tensors(n int) { *a = append(*a, kindTensors, int64(n)) }

// Name names the next value.
func (a *Args) Name(name string) {
	*a = append(*a, kindNamed)
	a.Text(name)
}

// A Tensor is a result that the caller must Free.
type Tensor struct {
	Handle uintptr
	DType  int
	Shape  []int
}

// An Operator is a function of libtorch or of the bridge.
type Operator uintptr

// Find looks an operator up by name.
func (l *Library) Find(name string) (Operator, error) {
	var args Args
	args.Text(name)
	results, err := l.Call(0, args)
	if err != nil {
		return 0, err
	}
	return Operator(results[0].(int64)), nil
}

// Call runs an operator. Each result is nil, an int64, a float64, a string or a Tensor; lists are flattened.
func (l *Library) Call(op Operator, args Args) ([]any, error) {
	// The results belong to the thread until they are copied.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	address, _, _ := purego.SyscallN(l.call, uintptr(op), uintptr(unsafe.Pointer(unsafe.SliceData(args))), uintptr(len(args)))
	head := Slice[int64](address, 2)
	results := decode(Slice[int64](address, 2+int(head[1]))[2:])
	switch head[0] {
	case statusOK:
		return results, nil
	case statusOutOfMemory:
		return nil, fmt.Errorf("%w: %s", ErrOutOfMemory, results[0])
	}
	return nil, errors.New(results[0].(string))
}

func decode(words []int64) (results []any) {
	for len(words) > 0 {
		var value any
		n := 2
		switch words[0] {
		case kindInt:
			value = words[1]
		case kindFloat:
			value = math.Float64frombits(uint64(words[1]))
		case kindString:
			n += int(words[1]+7) / 8
			value = string(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words[2:]))), words[1]))
		case kindTensor:
			n = 4 + int(words[3])
			t := Tensor{uintptr(words[1]), int(words[2]), make([]int, words[3])}
			for i, size := range words[4:n] {
				t.Shape[i] = int(size)
			}
			value = t
		default:
			n = 1
		}
		results, words = append(results, value), words[n:]
	}
	return results
}

// Slice shows n values at an address that C++ owns.
func Slice[T any](address uintptr, n int) []T {
	if n == 0 {
		return nil
	}
	return unsafe.Slice(*(**T)(unsafe.Pointer(&address)), n)
}
