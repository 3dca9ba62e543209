package torch

// Linear returns x·weightᵀ + bias for x [tokens, in] and weight [out, in], in x's type. bias may
// be nil. Weights may have any float type; only those that require a gradient cost gradient work.
func (s *Scope) Linear(x, weight, bias *Tensor) *Tensor {
	if s.device.products[x.dtype] {
		return s.Op("flow::linear", x, weight, bias, false, nil, 1.0)
	}
	return s.Compute(func(s *Scope) *Tensor {
		if bias != nil {
			bias = s.Cast(bias, x.dtype)
		}
		return s.Op("linear", x, s.Cast(weight, x.dtype), bias)
	})
}

// LinearT is Linear for a weight stored as [in, out], as in GPT-2's Conv1D.
func (s *Scope) LinearT(x, weight, bias *Tensor) *Tensor {
	if s.device.products[x.dtype] {
		return s.Op("flow::linear", x, weight, bias, true, nil, 1.0)
	}
	return s.Compute(func(s *Scope) *Tensor { return s.Linear(x, s.Transpose(weight, 0, 1), bias) })
}

// AddLinear returns y + scale·x·weightᵀ in one pass over y. It is the second half of LoRA:
// AddLinear(base, Linear(Dropout(x, p, seed), a, nil), b, alpha/rank).
func (s *Scope) AddLinear(y, x, weight *Tensor, scale float64) *Tensor {
	if s.device.products[x.dtype] {
		return s.Op("flow::linear", x, weight, nil, false, y, scale)
	}
	return s.Compute(func(s *Scope) *Tensor {
		return s.Op("addmm", y, x, s.Transpose(s.Cast(weight, x.dtype), 0, 1), 1, scale)
	})
}

// Embedding returns the rows of weight that the int64 vector ids names, in fp32. The row padding
// gets no gradient, as with PyTorch's padding_idx; -1 means that there is no such row.
func (s *Scope) Embedding(weight, ids *Tensor, padding int) *Tensor {
	if s.device.loops {
		return s.Op("flow::embedding", weight, ids, padding)
	}
	return s.Compute(func(s *Scope) *Tensor { return s.wide(s.Op("embedding", weight, ids, padding)) })
}
