package torch

// Linear returns x·weightᵀ + bias for x [tokens, in] and weight [out, in], in x's type. bias may
// be nil. Weights may have any float type; only those that require a gradient cost gradient work.
func (s *Scope) Linear(x, weight, bias *Tensor) *Tensor {
	return s.Compute(func(s *Scope) *Tensor {
		if bias != nil {
			bias = s.Cast(bias, x.dtype)
		}
		return s.Op("linear", x, s.Cast(weight, x.dtype), bias)
	})
}

// LinearT is Linear for a weight stored as [in, out], as in GPT-2's Conv1D.
func (s *Scope) LinearT(x, weight, bias *Tensor) *Tensor {
	return s.Linear(x, s.Transpose(weight, 0, 1), bias)
}

// AddLinear returns y + scale·x·weightᵀ in one pass over y. It is the second half of LoRA:
// AddLinear(base, Linear(Dropout(x, p, seed), a, nil), b, alpha/rank).
func (s *Scope) AddLinear(y, x, weight *Tensor, scale float64) *Tensor {
	return s.Op("add.Tensor", y, s.Linear(x, weight, nil), scale)
}

// Embedding returns the rows of weight that the int64 vector ids names, in fp32. The row padding
// gets no gradient, as with PyTorch's padding_idx; -1 means that there is no such row.
func (s *Scope) Embedding(weight, ids *Tensor, padding int) *Tensor {
	return s.Cast(s.Op("embedding", weight, ids, padding), Float32)
}

// QuantizeRows turns a weight [out, in] into int8 [out, in] and fp32 scales [out], such that
// weight ≈ quantized·scales row by row.
func (s *Scope) QuantizeRows(weight *Tensor) (quantized, scales *Tensor) {
	r := s.OpN("flow::quantize_rows", weight)
	return r[0], r[1]
}

// LinearInt8 is Linear for a frozen weight from QuantizeRows, as in LLM.int8: x is quantized row
// by row too, apart from the columns in which some value reaches threshold (usually 6; 0 for
// none). Only x and bias get gradients.
func (s *Scope) LinearInt8(x, quantized, scales, bias *Tensor, threshold float64) *Tensor {
	return s.Op("flow::linear_int8", x, quantized, scales, bias, threshold)
}
