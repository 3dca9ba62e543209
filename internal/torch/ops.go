package torch

import "github.com/flow/flow/internal/torch/bridge"

// Add returns a + b.
func (s *Scope) Add(a, b *Tensor) *Tensor { return s.Op("add.Tensor", a, b) }

// Sub returns a - b.
func (s *Scope) Sub(a, b *Tensor) *Tensor { return s.Op("sub.Tensor", a, b) }

// Mul returns a * b, element by element.
func (s *Scope) Mul(a, b *Tensor) *Tensor { return s.Op("mul.Tensor", a, b) }

// Scale returns t * factor.
func (s *Scope) Scale(t *Tensor, factor float64) *Tensor { return s.Op("mul.Scalar", t, factor) }

// MatMul returns libtorch's own matrix product. Layers use Linear.
func (s *Scope) MatMul(a, b *Tensor) *Tensor { return s.Op("matmul", a, b) }

// Sum adds up all the elements.
func (s *Scope) Sum(t *Tensor) *Tensor { return s.Op("sum", t) }

// Cast returns t in another type, without a copy if it has that type.
func (s *Scope) Cast(t *Tensor, dtype DType) *Tensor { return s.Op("to.dtype", t, dtype) }

// Reshape returns t in another shape, as a view where it can. One size may be -1.
func (s *Scope) Reshape(t *Tensor, shape ...int) *Tensor { return s.Op("reshape", t, shape) }

// Transpose returns a view with two dimensions swapped.
func (s *Scope) Transpose(t *Tensor, a, b int) *Tensor { return s.Op("transpose.int", t, a, b) }

// Narrow returns a view of a range along one dimension.
func (s *Scope) Narrow(t *Tensor, dim, start, length int) *Tensor {
	return s.Op("narrow", t, dim, start, length)
}

// Split returns views of consecutive ranges along one dimension. Its gradient costs much less
// than that of several Narrows.
func (s *Scope) Split(t *Tensor, dim int, sizes ...int) []*Tensor {
	return s.OpN("split_with_sizes", t, sizes, dim)
}

// Cat joins tensors along one dimension.
func (s *Scope) Cat(dim int, parts ...*Tensor) *Tensor { return s.Op("cat", parts, dim) }

// Rows returns the rows of t that an int64 vector names.
func (s *Scope) Rows(t, index *Tensor) *Tensor { return s.Op("index_select", t, 0, index) }

// Contiguous returns t laid out in order, without a copy if it is so already.
func (s *Scope) Contiguous(t *Tensor) *Tensor { return s.Op("contiguous", t) }

// Clone returns a copy of t.
func (s *Scope) Clone(t *Tensor) *Tensor { return s.Op("clone", t) }

// Copy overwrites to with from, across types and devices, unseen by autograd.
func (s *Scope) Copy(to, from *Tensor) {
	s.NoGrad(func() { s.Op("copy_", to, from).Free() })
}

// NoGrad runs f with autograd off.
func (s *Scope) NoGrad(f func()) {
	was := s.integer("flow::set_grad_mode", false) != 0
	defer s.call("flow::set_grad_mode", was)
	f()
}

// Detach returns a tensor that shares t's storage and has no history.
func (s *Scope) Detach(t *Tensor) *Tensor { return s.Op("detach", t) }

// Leaf is Detach, but the result collects a gradient: a trainable weight, or a block's input.
func (s *Scope) Leaf(t *Tensor) *Tensor { return s.Op("flow::leaf", t) }

// SetRequiresGrad makes a tensor with no history trainable, or freezes it.
func (s *Scope) SetRequiresGrad(t *Tensor, on bool) { s.call("flow::set_requires_grad", t, on) }

// RequiresGrad reports whether t collects a gradient or depends on a tensor that does.
func (s *Scope) RequiresGrad(t *Tensor) bool { return s.integer("flow::requires_grad", t) != 0 }

// Backward adds to the gradient of every leaf that t depends on, and frees what was saved for it.
// grad is the gradient of t; for a scalar it may be nil.
func (s *Scope) Backward(t, grad *Tensor) {
	s.call("flow::backward", t, grad)
	if s.device.info.CUDA {
		bridge.RestoreSignals()
	}
}

// Grad returns a leaf's gradient, not a copy, or nil if it has none.
func (s *Scope) Grad(t *Tensor) *Tensor { return s.Op("flow::grad", t) }

// ClearGrads drops the gradients of leaves. This is cheaper than zeroing them: the next backward
// pass then writes instead of adding.
func (s *Scope) ClearGrads(leaves ...*Tensor) { s.call("flow::clear_grads", leaves) }
