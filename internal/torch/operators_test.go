package torch

import (
	"fmt"
	"math"
	"slices"
	"testing"
)

func open(t testing.TB, threads int) *Device {
	t.Helper()
	d, err := Open(t.Context(), DeviceOptions{Name: "cpu", Threads: threads})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.Close)
	return d
}

func do(t testing.TB, d *Device, f func(*Scope)) {
	t.Helper()
	if err := d.Do(func(s *Scope) error { f(s); return nil }); err != nil {
		t.Fatal(err)
	}
}

// plain is a device that uses only libtorch's own operators, which makes it the reference for ours.
func plain(t testing.TB) *Device {
	d := open(t, 1)
	d.UseGPUCode(false, nil)
	return d
}

func withLoops(t testing.TB, set string, threads int) *Device {
	d := open(t, threads)
	do(t, d, func(s *Scope) { s.useLoops(set) })
	return d
}

// A trial hands out the inputs of one operator, whose values every float type holds exactly.
type trial struct {
	*Scope
	compute DType
	leaves  []*Tensor
}

func (x *trial) values(shape ...int) *Tensor {
	return x.Scale(x.Op("round", x.Scale(x.Randn(shape...), 16)), 1.0/16)
}

func (x *trial) leaf(dtype DType, shape []int) *Tensor {
	x.leaves = append(x.leaves, x.Leaf(x.Cast(x.values(shape...), dtype)))
	return x.leaves[len(x.leaves)-1]
}

func (x *trial) input(shape ...int) *Tensor  { return x.leaf(x.compute, shape) }
func (x *trial) weight(shape ...int) *Tensor { return x.leaf(Float32, shape) }

// outcome is an operator's result, and then the gradient of each input.
func outcome(t testing.TB, d *Device, compute DType, operator func(*trial) *Tensor) (all [][]float32) {
	t.Helper()
	do(t, d, func(s *Scope) {
		s.Seed(1)
		x := &trial{Scope: s, compute: compute}
		y := operator(x)
		s.Backward(y, s.Cast(x.values(y.shape...), y.dtype))
		all = append(all, s.Floats(y))
		for _, leaf := range x.leaves {
			all = append(all, s.Floats(s.Grad(leaf)))
		}
	})
	return all
}

// offBy is the largest difference as a share of the largest wanted value, or of 1 if that is more.
func offBy(got, want []float32) float64 {
	var worst, peak float64 = 0, 1
	for i := range min(len(got), len(want)) {
		worst, peak = max(worst, math.Abs(float64(got[i]-want[i]))), max(peak, math.Abs(float64(want[i])))
	}
	if len(got) != len(want) || math.IsNaN(worst) {
		return math.Inf(1)
	}
	return worst / peak
}

// tolerances are four roundings of each 16-bit type.
var tolerances = map[DType]float64{Float32: 1e-5, Float16: 4 * 0x1p-11, BFloat16: 4 * 0x1p-8}

func attention(lengths []int, heads, kvHeads, width int, opts AttentionOptions) func(*trial) *Tensor {
	return func(x *trial) *Tensor {
		docs := x.Documents(lengths)
		tokens := docs.offsets[len(lengths)]
		return x.Attention(x.input(tokens, heads, width), x.input(tokens, kvHeads, width), x.input(tokens, kvHeads, width), docs, opts)
	}
}

func crossEntropy(tokens, width, vocabulary int) func(*trial) *Tensor {
	return func(x *trial) *Tensor {
		hidden, targets := x.input(tokens, width), make([]int64, tokens)
		for i := range targets {
			if targets[i] = int64(vocabulary - 1 - i*7%vocabulary); i%4 == 3 {
				targets[i] = Ignore
			}
		}
		small := x.Scale(hidden, 0.125)
		loss, grad := x.CrossEntropyBackward(small, x.weight(vocabulary, width), x.weight(vocabulary), targets, 0.5)
		x.Backward(small, grad)
		return x.Leaf(loss)
	}
}

// operators have sizes on both sides of every vector, tile and block border.
func operators() map[string]func(*trial) *Tensor {
	all := map[string]func(*trial) *Tensor{
		"linear, twice with one weight": func(x *trial) *Tensor {
			w := x.weight(70, 33)
			return x.Add(x.Linear(x.input(9, 33), w, nil), x.Linear(x.input(9, 33), w, nil))
		},
		"linear, of a view and a bf16 weight": func(x *trial) *Tensor {
			return x.Linear(x.Narrow(x.input(13, 80), 1, 3, 41), x.Cast(x.values(35, 41), BFloat16), nil)
		},
		"embedding": func(x *trial) *Tensor {
			return x.Embedding(x.weight(9, 19), x.FromInts([]int64{3, 1, 3, 8, 0}), 1)
		},
		"rotary": func(x *trial) *Tensor {
			angles := x.values(7, 21)
			return x.Rotary(x.input(7, 3, 42), x.Op("cos", angles), x.Op("sin", angles))
		},
		"residual": func(x *trial) *Tensor { return x.DropoutAdd(x.weight(70, 531), x.input(70, 531), 0, 0) },

		"attention, both ways": attention([]int{1, 64, 65, 17, 130}, 2, 2, 16, AttentionOptions{}),
		"attention, causal":    attention([]int{200, 1, 63}, 3, 3, 64, AttentionOptions{Causal: true}),
		"attention, grouped":   attention([]int{70, 9}, 6, 2, 24, AttentionOptions{Causal: true, Scale: 0.1}),
		"attention, odd heads": attention([]int{33, 4}, 2, 1, 7, AttentionOptions{Causal: true}),
		"attention, wide":      attention([]int{21}, 1, 1, 256, AttentionOptions{Causal: true}),
		"attention, window":    attention([]int{260, 5}, 2, 1, 8, AttentionOptions{Causal: true, Window: 71}),
		"attention, cached": func(x *trial) *Tensor {
			opts := AttentionOptions{Causal: true, Window: 20, Keys: x.Documents([]int{150, 9})}
			return x.Attention(x.input(4, 2, 8), x.input(159, 1, 8), x.input(159, 1, 8), x.Documents([]int{1, 3}), opts)
		},
		"loss":       crossEntropy(37, 24, 1003),
		"loss, tiny": crossEntropy(1, 8, 2),
	}
	for _, size := range [][3]int{{1, 1, 1}, {5, 3, 2}, {6, 16, 64}, {7, 33, 65}, {131, 777, 300}, {2400, 17, 40}, {40, 801, 19}, {810, 2900, 9}} {
		n, in, out := size[0], size[1], size[2]
		all[fmt.Sprint("linear ", size)] = func(x *trial) *Tensor { return x.Linear(x.input(n, in), x.weight(out, in), x.weight(out)) }
		all[fmt.Sprint("flipped ", size)] = func(x *trial) *Tensor { return x.LinearT(x.input(n, in), x.weight(in, out), x.weight(out)) }
		all[fmt.Sprint("added ", size)] = func(x *trial) *Tensor { return x.AddLinear(x.input(n, out), x.input(n, in), x.weight(out, in), 0.25) }
	}
	for _, width := range []int{3, 64, 211} {
		all[fmt.Sprint("layer norm ", width)] = func(x *trial) *Tensor {
			return x.LayerNorm(x.weight(300, width), x.weight(width), x.weight(width), 1e-2, x.compute)
		}
		all[fmt.Sprint("bare norm ", width)] = func(x *trial) *Tensor { return x.LayerNorm(x.weight(5, width), nil, nil, 1e-2, x.compute) }
		all[fmt.Sprint("rms norm ", width)] = func(x *trial) *Tensor { return x.RMSNorm(x.input(70, 2, width), x.weight(width), 1, 1e-2, x.compute) }
	}
	for f := ReLU; f <= SiLU; f++ {
		all[fmt.Sprint("activation ", f)] = func(x *trial) *Tensor { return x.Activate(x.Scale(x.input(90, 403), 4), f) }
		all[fmt.Sprint("gate ", f)] = func(x *trial) *Tensor { return x.Gated(x.input(9, 43), x.input(9, 43), f) }
	}
	return all
}

func matchesPlain(t *testing.T, d *Device) {
	reference := plain(t)
	for name, operator := range operators() {
		want := outcome(t, reference, Float32, operator)
		for compute, tolerance := range tolerances {
			for i, got := range outcome(t, d, compute, operator) {
				if off := offBy(got, want[i]); off > tolerance {
					t.Errorf("%s in %v: tensor %d is off by %.3g", name, compute, i, off)
				}
			}
		}
	}
}

func TestLoopsMatchLibtorch(t *testing.T) {
	for _, set := range instructionSets() {
		t.Run(set, func(t *testing.T) {
			d := withLoops(t, set, 2)
			d.products = map[DType]bool{Float32: true, Float16: true, BFloat16: true}
			matchesPlain(t, d)
		})
	}
}

func TestThreadsChangeNoBit(t *testing.T) {
	one, three := open(t, 1), open(t, 3)
	for name, operator := range operators() {
		for compute := range tolerances {
			if one.products[compute] && !slices.EqualFunc(outcome(t, one, compute, operator), outcome(t, three, compute, operator), slices.Equal) {
				t.Errorf("%s in %v differs", name, compute)
			}
		}
	}
}

func TestDropout(t *testing.T) {
	const rows, width, rate = 1000, 1001, 0.1
	var first []float32
	for _, set := range instructionSets() {
		do(t, withLoops(t, set, 2), func(s *Scope) {
			ones := s.Full(Float32, 1, rows, width)
			x := s.Leaf(ones)
			y := s.Dropout(x, rate, 7)
			s.Backward(y, ones)
			if first == nil {
				first = s.Floats(y)
			}
			if !slices.Equal(s.Floats(y), first) || !slices.Equal(s.Floats(s.Grad(x)), first) {
				t.Errorf("%s: the gradient or another instruction set has another mask", set)
			}
			gone := s.wide(s.Op("eq.Scalar", y, 0))
			both := func(dim, n int) *Tensor { return s.Mul(s.Narrow(gone, dim, 0, n-1), s.Narrow(gone, dim, 1, n-1)) }
			for _, share := range []struct {
				of   string
				got  *Tensor
				want float64
			}{
				{"all", gone, rate}, {"neighbours in a row", both(1, width), rate * rate}, {"neighbours in a column", both(0, rows), rate * rate},
				{"two seeds", s.Mul(gone, s.Op("eq.Scalar", s.Dropout(ones, rate, 8), 0)), rate * rate},
			} {
				if got := s.Item(s.Op("mean", share.got)); math.Abs(got-share.want) > 5*math.Sqrt(share.want/(rows*width)) {
					t.Errorf("%s: %.5f of %s are dropped, want %.5f", set, got, share.of, share.want)
				}
			}
			if got := s.Item(s.Op("max", y)); math.Abs(got-1/(1-rate)) > 1e-6 {
				t.Errorf("%s: what is kept is %v", set, got)
			}
		})
	}
}

// With the identity for values, attention shows its own weights, and so its mask.
func TestAttentionDropout(t *testing.T) {
	const n, rate = 90, 0.25
	for _, set := range instructionSets() {
		d, opts := withLoops(t, set, 2), AttentionOptions{Dropout: rate, Seed: 5, Scale: 0.125}
		got := outcome(t, d, Float32, attention([]int{n}, 1, 1, n, opts))
		want := outcome(t, d, Float32, func(x *trial) *Tensor {
			zeros := x.Zeros(Float32, n, 1, n)
			mask := x.Scale(x.Attention(zeros, zeros, x.Reshape(x.Op("eye", n), n, 1, n), x.Documents([]int{n}), opts), n)
			if share := x.Item(x.Op("mean", x.wide(x.Op("eq.Scalar", mask, 0)))); math.Abs(share-rate) > 0.025 {
				t.Errorf("%s: %.3f of the weights are dropped", set, share)
			}
			q, k, v := x.input(n, n), x.input(n, n), x.input(n, n)
			return x.MatMul(x.Mul(x.Op("softmax.int", x.Scale(x.MatMul(q, x.Transpose(k, 0, 1)), opts.Scale), 1), mask), v)
		})
		for i := range want {
			if off := offBy(got[i], want[i]); off > tolerances[Float32] {
				t.Errorf("%s: tensor %d is off by %.3g", set, i, off)
			}
		}
	}
}

func TestWhatIsNotFiniteStaysSo(t *testing.T) {
	for _, set := range instructionSets() {
		do(t, withLoops(t, set, 1), func(s *Scope) {
			for compute := range tolerances {
				x, w := s.Full(compute, math.NaN(), 3, 8), s.Randn(8, 8)
				codes, scales := s.QuantizeRows(w)
				heads := s.Reshape(x, 3, 1, 8)
				for name, y := range map[string]*Tensor{
					"linear": s.Linear(x, w, nil), "int8": s.LinearInt8(x, codes, scales, nil, 0), "relu": s.Activate(x, ReLU), "silu": s.Activate(x, SiLU),
					"attention": s.Attention(heads, heads, s.Zeros(compute, 3, 1, 8), s.Documents([]int{3}), AttentionOptions{}),
					"loss":      s.CrossEntropy(x, w, nil, []int64{0, 1, 2}),
				} {
					if !math.IsNaN(s.GradNorm([]*Tensor{s.wide(y)})) {
						t.Errorf("%s: %s in %v hides a NaN", set, name, compute)
					}
				}
			}
		})
	}
}

// BenchmarkLinear times a layer's three products, in our loops and in libtorch.
func BenchmarkLinear(b *testing.B) {
	for _, size := range [][3]int{{2048, 768, 768}, {2048, 768, 3072}, {2048, 3072, 768}, {512, 768, 50272}, {2048, 768, 16}, {1, 768, 3072}} {
		for _, compute := range []DType{Float32, BFloat16} {
			for _, side := range []string{"loops", "libtorch"} {
				b.Run(fmt.Sprintf("%v/%dx%dx%d/%s", compute, size[0], size[1], size[2], side), func(b *testing.B) {
					d := open(b, 0)
					d.products = map[DType]bool{compute: side == "loops"}
					do(b, d, func(s *Scope) {
						x, w, grad := s.Cast(s.Randn(size[0], size[1]), compute), s.Leaf(s.Randn(size[2], size[1])), s.Cast(s.Randn(size[0], size[2]), compute)
						for b.Loop() {
							s.Nested(func(s *Scope) { s.Backward(s.Linear(s.Leaf(x), w, nil), grad) })
						}
					})
					b.ReportMetric(6e-9*float64(b.N*size[0]*size[1]*size[2])/b.Elapsed().Seconds(), "GFLOP/s")
				})
			}
		}
	}
}
