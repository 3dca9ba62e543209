package torch

import (
	"fmt"

	"github.com/flow/flow/internal/torch/bridge"
)

// A Scope runs operators and owns the tensors that they return, until the function that it was
// given to returns. Autograd holds its own references, so a scope may end before the backward
// pass. Use a scope only in that function's goroutine.
type Scope struct {
	device *Device
	parent *Scope
	owned  []*Tensor
	ended  bool
}

// failure is the panic that Do and Try turn back into an error.
type failure struct{ error }

func failf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

// Device returns the device that the scope runs on.
func (s *Scope) Device() *Device { return s.device }

// Nested runs f in a scope of its own, and frees what f made, apart from what it keeps or retains.
func (s *Scope) Nested(f func(*Scope)) {
	inner := &Scope{device: s.device, parent: s}
	defer inner.end()
	f(inner)
}

// Compute is Nested for a function with one result, which moves to s if f made it.
func (s *Scope) Compute(f func(*Scope) *Tensor) (result *Tensor) {
	s.Nested(func(s *Scope) { result = s.Keep(f(s)) })
	return result
}

// Try is Nested, but returns a failed operator as an error, so that the caller can go on.
func (s *Scope) Try(f func(*Scope) error) error {
	return (&Scope{device: s.device, parent: s}).try(f)
}

func (s *Scope) try(f func(*Scope) error) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default:
			panic(r)
		}
	}()
	defer s.end()
	return f(s)
}

// Keep moves t from s to the scope around it and returns it. Nil, and a tensor that s does not
// own, pass unchanged.
func (s *Scope) Keep(t *Tensor) *Tensor {
	if t == nil || t.owner != s {
		return t
	}
	if s.parent == nil {
		failf("Keep in the outermost scope: use Retain for a tensor that outlives Do")
	}
	t.owner = s.parent
	s.parent.owned = append(s.parent.owned, t)
	return t
}

func (s *Scope) end() {
	handles := make([]uintptr, 0, len(s.owned))
	for _, t := range s.owned {
		if t.owner == s {
			handles = append(handles, t.handle)
			t.handle, t.owner = 0, nil
		}
	}
	s.device.lib.bridge.Free(handles)
	s.owned, s.ended = nil, true
}

// Named passes an argument of Op by its name in the schema.
type Named struct {
	Name  string
	Value any
}

// Op calls any operator of libtorch by its name and overload in native_functions.yaml, such as
// "add.Tensor", and returns its first result, or nil if that is no tensor. Arguments left out take
// their defaults. An argument is nil, a *Tensor, []*Tensor, int, int64, uint64, []int, float64,
// bool, string (also for a device), DType or Named.
func (s *Scope) Op(name string, args ...any) *Tensor {
	if results := s.call(name, args...); len(results) > 0 {
		t, _ := results[0].(*Tensor)
		return t
	}
	return nil
}

// OpN is Op for an operator that returns several tensors, or a list.
func (s *Scope) OpN(name string, args ...any) []*Tensor {
	results := s.call(name, args...)
	tensors := make([]*Tensor, len(results))
	for i, r := range results {
		tensors[i], _ = r.(*Tensor)
	}
	return tensors
}

func (s *Scope) integer(name string, args ...any) int64 { return s.call(name, args...)[0].(int64) }

func (s *Scope) call(name string, args ...any) []any {
	d := s.device
	if s.ended {
		failf("%s: the scope has ended", name)
	}
	op, known := d.operators[name]
	if !known {
		var err error
		if op, err = d.lib.bridge.Find(name); err != nil {
			failf("%s: %w", name, err)
		}
		d.operators[name] = op
		// An operator's first use is when libtorch may start NVRTC.
		defer bridge.RestoreSignals()
	}
	if d.trace != nil {
		defer d.trace(name)()
	}
	d.args = d.args[:0]
	for _, arg := range args {
		pack(&d.args, name, arg)
	}
	results, err := d.lib.bridge.Call(op, d.args)
	if err != nil {
		failf("%s: %w", name, err)
	}
	for i, r := range results {
		if r, ok := r.(bridge.Tensor); ok {
			t := &Tensor{handle: r.Handle, dtype: DType(r.DType), shape: r.Shape, lib: d.lib.bridge, owner: s}
			s.owned, results[i] = append(s.owned, t), t
		}
	}
	return results
}

func pack(to *bridge.Args, op string, arg any) {
	switch v := arg.(type) {
	case nil:
		to.None()
	case *Tensor:
		switch {
		case v == nil:
			to.None()
		case v.handle == 0:
			failf("%s: a tensor %v was freed before this use; Keep or Retain it", op, v)
		default:
			to.Tensor(v.handle)
		}
	case []*Tensor:
		to.Tensors(len(v))
		for _, t := range v {
			pack(to, op, t)
		}
	case int:
		to.Int(int64(v))
	case int64:
		to.Int(v)
	case uint64:
		to.Int(int64(v))
	case DType:
		to.Int(int64(v))
	case []int:
		to.Ints(v)
	case float64:
		to.Float(v)
	case bool:
		to.Bool(v)
	case string:
		to.Text(v)
	case Named:
		to.Name(v.Name)
		pack(to, op, v.Value)
	default:
		failf("%s: cannot pass a %T", op, arg)
	}
}
