package torch

// LayerNorm normalises the last dimension with fp32 statistics and returns the type out. weight
// and bias may be nil.
func (s *Scope) LayerNorm(x, weight, bias *Tensor, eps float64, out DType) *Tensor {
	if s.device.loops {
		return s.Op("flow::norm", x, weight, bias, true, 0.0, eps, out)
	}
	return s.Compute(func(s *Scope) *Tensor {
		return s.Cast(s.Op("layer_norm", s.wide(x), []int{x.Dim(-1)}, s.wide(weight), s.wide(bias), eps), out)
	})
}

// RMSNorm returns x/rms(x)·(offset + weight) over the last dimension, computed in fp32, in the
// type out. offset is 1 for Gemma and otherwise 0.
func (s *Scope) RMSNorm(x, weight *Tensor, offset, eps float64, out DType) *Tensor {
	if s.device.loops {
		return s.Op("flow::norm", x, weight, nil, false, offset, eps, out)
	}
	return s.Compute(func(s *Scope) *Tensor {
		gain := s.wide(weight)
		if offset != 0 {
			gain = s.Op("add.Scalar", gain, offset)
		}
		return s.Cast(s.Op("rms_norm", s.wide(x), []int{x.Dim(-1)}, gain, eps), out)
	})
}

func (s *Scope) wide(t *Tensor) *Tensor {
	if t == nil || t.dtype == Float32 {
		return t
	}
	return s.Cast(t, Float32)
}

// An Activation is a function applied to each element.
type Activation int

// The values are those of csrc/cpu/loops.h.
const (
	ReLU     Activation = iota
	GELU                // the exact form, with erf
	GELUTanh            // gelu_new, gelu_pytorch_tanh
	SiLU
)

// Activate applies f to each element.
func (s *Scope) Activate(x *Tensor, f Activation) *Tensor {
	if s.device.loops {
		return s.Op("flow::activate", x, nil, int(f))
	}
	switch f {
	case ReLU:
		return s.Op("relu", x)
	case GELU:
		return s.Op("gelu", x)
	case GELUTanh:
		return s.Op("gelu", x, "tanh")
	}
	return s.Op("silu", x)
}

// Gated returns f(gate)·up: SwiGLU with SiLU, GeGLU with a GELU.
func (s *Scope) Gated(gate, up *Tensor, f Activation) *Tensor {
	if s.device.loops {
		return s.Op("flow::activate", gate, up, int(f))
	}
	return s.Compute(func(s *Scope) *Tensor { return s.Mul(s.Activate(gate, f), up) })
}

// Rotary turns x [tokens, heads, d] by its positions' angles, pairing element i with i + d/2 as
// Llama does. cos and sin are fp32 [tokens, d/2]. The result has x's type.
func (s *Scope) Rotary(x, cos, sin *Tensor) *Tensor {
	if s.device.loops {
		return s.Op("flow::rotary", x, cos, sin)
	}
	return s.Compute(func(s *Scope) *Tensor {
		half := x.Dim(-1) / 2
		c, n, parts := s.Op("unsqueeze", cos, 1), s.Op("unsqueeze", sin, 1), s.Split(x, 2, half, half)
		a, b := parts[0], parts[1]
		return s.Cast(s.Cat(2, s.Op("addcmul", s.Mul(a, c), b, n, -1), s.Op("addcmul", s.Mul(b, c), a, n)), x.dtype)
	})
}

// Dropout zeroes each element with probability p and scales the rest by 1/(1-p). Which ones is a
// function of the seed and the shape. With p = 0 it returns x itself.
func (s *Scope) Dropout(x *Tensor, p float64, seed uint64) *Tensor {
	if p == 0 {
		return x
	}
	if s.device.loops {
		return s.DropoutAdd(nil, x, p, seed)
	}
	s.Seed(seed)
	return s.Op("dropout", x, p, true)
}

// DropoutAdd returns residual + Dropout(x, p, seed) in one pass, in the residual's type. It is
// also the fastest way to add a block's output to the fp32 stream when p is 0.
func (s *Scope) DropoutAdd(residual, x *Tensor, p float64, seed uint64) *Tensor {
	if s.device.loops {
		return s.Op("flow::dropout_add", residual, x, p, seed)
	}
	return s.Compute(func(s *Scope) *Tensor { return s.Cast(s.Add(residual, s.Dropout(x, p, seed)), residual.dtype) })
}
