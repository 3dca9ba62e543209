package torch

import (
	"math"
	"slices"
	"testing"
)

// eachDevice gives the loops in each form, and the code for GPUs.
func eachDevice(t *testing.T, f func(t *testing.T, d *Device)) {
	for _, set := range instructionSets() {
		t.Run(set, func(t *testing.T) { f(t, withLoops(t, set, 2)) })
	}
	t.Run("gpu", func(t *testing.T) { f(t, rehearsal(t)) })
}

// The reference is LLM.int8's formula in float64.
func TestLinearInt8(t *testing.T) {
	const n, in, out, threshold = 5, 77, 21, 6
	eachDevice(t, func(t *testing.T, d *Device) {
		for compute, tolerance := range tolerances {
			do(t, d, func(s *Scope) {
				s.Seed(1)
				wide := func(t *Tensor) *Tensor { return s.Cast(s.Detach(t), Float64) }
				snapped := func(t *Tensor) *Tensor {
					scales := s.Op("unsqueeze", s.Op("div.Scalar", s.largest(t, 1), 127), 1)
					return s.Mul(wide(s.Op("round", s.Op("div.Tensor", t, scales))), wide(scales))
				}
				weight, bias, values, grad := s.Randn(out, in), s.Leaf(s.Randn(out)), s.Randn(n, in), s.Cast(s.Randn(n, out), compute)
				s.Op("fill_.Scalar", s.Narrow(s.Narrow(values, 0, 2, 1), 1, 40, 1), 50)
				x := s.Leaf(s.Cast(values, compute))
				codes, scales := s.QuantizeRows(weight)
				y := s.LinearInt8(x, codes, scales, bias, threshold)
				s.Backward(y, grad)

				tame := s.Clone(s.wide(s.Detach(x)))
				s.Op("zero_", s.Narrow(tame, 1, 40, 1))
				want := s.MatMul(s.Add(snapped(tame), s.Sub(wide(x), wide(tame))), s.Transpose(snapped(weight), 0, 1))
				for name, pair := range map[string][2]*Tensor{
					"result":           {y, s.Add(want, wide(bias))},
					"input's gradient": {s.Grad(x), s.MatMul(wide(grad), snapped(weight))},
					"bias's gradient":  {s.Grad(bias), s.Op("sum.dim_IntList", wide(grad), []int{0})},
				} {
					if off := offBy(s.Floats(pair[0]), s.Floats(pair[1])); off > tolerance || codes.dtype != Int8 {
						t.Errorf("%v: the %s is off by %.3g", compute, name, off)
					}
				}
			})
		}
	})
}

func descend(t *testing.T, d *Device, eightBits bool) (weights []float32) {
	const n = 70_001
	do(t, d, func(s *Scope) {
		s.Seed(1)
		w, mean, square := s.Zeros(Float32, n), s.Zeros(Float32, n), s.Zeros(Float32, n)
		moment := func() Moment8 { return Moment8{s.Zeros(Uint8, n), s.Zeros(Float32, n/Moment8Block+1)} }
		mean8, square8 := moment(), moment()
		for i := range 10 {
			step := AdamWStep{Step: i + 1, LR: 0.1, Beta1: 0.8, Beta2: 0.95, Eps: 1e-3, WeightDecay: 0.3, GradScale: 0.5}
			if eightBits {
				s.AdamW8(w, s.Randn(n), mean8, square8, step)
			} else {
				s.AdamW([]*Tensor{w}, []*Tensor{s.Randn(n)}, []*Tensor{mean}, []*Tensor{square}, step)
			}
		}
		weights = s.Floats(w)
	})
	return weights
}

func TestAdamW(t *testing.T) {
	distance := func(got, want []float32) float64 {
		var off, size float64
		for i, v := range want {
			off, size = off+math.Pow(float64(got[i]-v), 2), size+float64(v*v)
		}
		return math.Sqrt(off / size)
	}
	want, want8 := descend(t, plain(t), false), descend(t, plain(t), true)
	if off := distance(want8, want); !(off < 0.05) || off == 0 {
		t.Errorf("8 bits are off by %.3g", off)
	}
	eachDevice(t, func(t *testing.T, d *Device) {
		if off := offBy(descend(t, d, false), want); off > 1e-6 {
			t.Errorf("off by %.3g from libtorch's", off)
		}
		// A moment that lies on a border may round either way.
		if off := distance(descend(t, d, true), want8); !(off < 1e-3) {
			t.Errorf("in 8 bits, off by %.3g from the same in libtorch's operators", off)
		}
	})
}

// The values are those of bitsandbytes' create_dynamic_map.
func TestCodebooks(t *testing.T) {
	signed, unsigned := codebooks()
	got := []float32{signed.values[0], signed.values[127], 1e6 * signed.values[128], signed.values[255], 1e6 * unsigned.values[1], unsigned.values[254]}
	if off := offBy(got, []float32{-0.99296875, 0, 0.55, 1, 0.325, 0.99648438}); off > 1e-6 || len(signed.values) != 256 || !slices.IsSorted(unsigned.borders) {
		t.Errorf("got %v", got)
	}
}
