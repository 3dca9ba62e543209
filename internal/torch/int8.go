package torch

// QuantizeRows turns a weight [out, in] into int8 [out, in] and fp32 scales [out], such that
// weight ≈ codes·scales row by row.
func (s *Scope) QuantizeRows(weight *Tensor) (codes, scales *Tensor) { return s.quantize(weight, nil) }

// quantize takes the columns of x where the fp32 vector keep is 0 as zeros. keep may be nil.
func (s *Scope) quantize(x, keep *Tensor) (codes, scales *Tensor) {
	if s.device.loops {
		r := s.OpN("flow::quantize_rows", x, keep)
		return r[0], r[1]
	}
	s.Nested(func(s *Scope) {
		x = s.wide(s.Detach(x))
		if keep != nil {
			x = s.Mul(x, keep)
		}
		scales = s.Keep(s.Op("div.Scalar", s.largest(x, 1), 127))
		codes = s.Keep(s.Contiguous(s.Cast(s.Op("round_", s.divideRows(x, scales)), Int8)))
	})
	return codes, scales
}

// largest returns the greatest magnitudes along a dimension.
func (s *Scope) largest(x *Tensor, dim int) *Tensor { return s.Op("amax", s.Op("abs", x), []int{dim}) }

// divideRows leaves a row whose scale is 0 at zero.
func (s *Scope) divideRows(x, scales *Tensor) *Tensor {
	const leastNormal = 0x1p-126
	return s.Op("div.Tensor", x, s.Op("unsqueeze", s.Op("clamp_min", scales, leastNormal), 1))
}

// LinearInt8 is Linear for a frozen weight from QuantizeRows, as in LLM.int8: x is quantized row
// by row too, apart from the columns in which some value reaches threshold (usually 6; 0 for
// none). Only x and bias get gradients.
func (s *Scope) LinearInt8(x, codes, scales, bias *Tensor, threshold float64) *Tensor {
	return s.Compute(func(s *Scope) *Tensor {
		var y *Tensor
		s.NoGrad(func() {
			keep, outliers := s.outliers(x, codes, scales, threshold)
			xCodes, xScales := s.quantize(x, keep)
			if s.device.products[x.dtype] {
				y = s.Op("flow::scaled_product", xCodes, s.Transpose(codes, 0, 1), xScales, scales, bias, outliers, x.dtype)
				return
			}
			y = s.Op("mul_.Tensor", s.Mul(s.intProduct(xCodes, codes), s.Op("unsqueeze", xScales, 1)), scales)
			for _, term := range []*Tensor{bias, outliers} {
				if term != nil {
					s.Op("add_.Tensor", y, term)
				}
			}
			y = s.Cast(y, x.dtype)
		})
		return s.Op("flow::as_int8_layer", y, x, codes, scales, bias, s.device.products[x.dtype])
	})
}

// outliers returns 1 for each column of x to quantize, and the product of the others. Both are nil if there are no others.
func (s *Scope) outliers(x, codes, scales *Tensor, threshold float64) (keep, product *Tensor) {
	if threshold == 0 {
		return nil, nil
	}
	wild := s.Op("ge.Scalar", s.largest(x, 0), threshold)
	columns := s.Reshape(s.Op("nonzero", wild), -1)
	if columns.Len() == 0 {
		return nil, nil
	}
	weight := s.Mul(s.Op("index_select", codes, 1, columns), s.Op("unsqueeze", scales, 1))
	return s.wide(s.Op("logical_not", wild)), s.Linear(s.Op("index_select", x, 1, columns), weight, nil)
}

// intProduct returns a·bᵀ as int32. CUDA's operator needs more than 16 rows, and other sizes that divide by 8.
func (s *Scope) intProduct(a, b *Tensor) *Tensor {
	depth := roundUp(a.Dim(1), 8)
	product := s.Op("_int_mm", s.pad(a, max(roundUp(a.Dim(0), 8), 24), depth), s.Transpose(s.pad(b, roundUp(b.Dim(0), 8), depth), 0, 1))
	return s.Narrow(s.Narrow(product, 0, 0, a.Dim(0)), 1, 0, b.Dim(0))
}

// pad appends zeros to t until it has a shape.
func (s *Scope) pad(t *Tensor, shape ...int) *Tensor {
	var amounts []int
	grows := false
	for dim := len(shape) - 1; dim >= 0; dim-- {
		amounts, grows = append(amounts, 0, shape[dim]-t.Dim(dim)), grows || shape[dim] > t.Dim(dim)
	}
	if !grows {
		return t
	}
	return s.Op("constant_pad_nd", t, amounts)
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
