package torch

import (
	"math"
	"slices"
	"sync"
)

// Moment8Block is the number of elements that share a scale in a Moment8.
const Moment8Block = 256

// A Moment8 is one of Adam's moments in 8 bits, as in bitsandbytes: each element is an index into
// a dynamic codebook, times its block's largest magnitude. Both tensors start as zeros.
type Moment8 struct {
	Codes  *Tensor // Uint8, one for each element of the weight
	Scales *Tensor // Float32, one for each Moment8Block elements, rounded up
}

// A codebook is part of the checkpoint format: changing it changes what stored moments mean.
type codebook struct {
	values  []float32 // rising
	borders []float32 // between each value and the next
	first   []uint8   // the lowest code for the upper 16 bits of a float; the only other is the next
}

// newCodebook is the dynamic quantization of Dettmers et al., "8-bit Optimizers via Block-wise
// Quantization": seven decades, each cut evenly into twice as many steps as the one below.
func newCodebook(signed bool) codebook {
	c := codebook{values: []float32{0, 1}, first: make([]uint8, 1<<16)}
	for decade := range 7 {
		steps := 2 << decade
		if signed {
			steps /= 2
		}
		for i := range steps {
			v := float32(math.Pow10(decade-6) * (0.1 + 0.9*(float64(i)+0.5)/float64(steps)))
			if c.values = append(c.values, v); signed {
				c.values = append(c.values, -v)
			}
		}
	}
	slices.Sort(c.values)
	for i, v := range c.values[1:] {
		c.borders = append(c.borders, (c.values[i]+v)/2)
	}
	for upper := range c.first {
		bits := uint32(upper) << 16
		code, _ := slices.BinarySearch(c.borders, min(math.Float32frombits(bits), math.Float32frombits(bits|0xffff)))
		c.first[upper] = uint8(code)
	}
	c.borders = append(c.borders, float32(math.Inf(1)))
	return c
}

// codebooks are those of the mean and of the square.
var codebooks = sync.OnceValues(func() (codebook, codebook) { return newCodebook(true), newCodebook(false) })

// tensors returns a moment's codes and scales as vectors, and then its codebook's tables.
func (s *Scope) tensors(m Moment8, c codebook) []*Tensor {
	return []*Tensor{s.Op("view", m.Codes, []int{-1}), m.Scales, s.FromFloats(c.values), s.FromFloats(c.borders), fromSlice(s, c.first, Uint8, nil)}
}

// AdamW8 is AdamW for one weight whose moments are held in 8 bits.
func (s *Scope) AdamW8(weight, grad *Tensor, mean, square Moment8, step AdamWStep) {
	s.Nested(func(s *Scope) {
		signed, unsigned := codebooks()
		means, squares := s.tensors(mean, signed), s.tensors(square, unsigned)
		if s.device.loops {
			s.adamWLoop(weight, grad, means, squares, step)
			return
		}
		// The moments are expanded a span at a time, so that the 32-bit copies stay small.
		const span = Moment8Block << 16
		weight, grad = s.Op("view", s.Detach(weight), []int{-1}), s.Reshape(grad, -1)
		for at := 0; at < weight.Len(); at += span {
			s.Nested(func(s *Scope) {
				n := min(span, weight.Len()-at)
				m, storeMean := s.expand(means, at, n)
				v, storeSquare := s.expand(squares, at, n)
				s.AdamW([]*Tensor{s.Narrow(weight, 0, at, n)}, []*Tensor{s.Narrow(grad, 0, at, n)}, []*Tensor{m}, []*Tensor{v}, step)
				storeMean()
				storeSquare()
			})
		}
	})
}

// expand returns n elements of a moment in fp32, and the function that stores them back.
func (s *Scope) expand(moment []*Tensor, at, n int) (values *Tensor, store func()) {
	count := roundUp(n, Moment8Block) / Moment8Block
	codes, scales := s.Narrow(moment[0], 0, at, n), s.Narrow(moment[1], 0, at/Moment8Block, count)
	blocks := s.Reshape(s.pad(s.Rows(moment[2], s.Cast(codes, Int32)), count*Moment8Block), count, Moment8Block)
	s.Op("mul_.Tensor", blocks, s.Op("unsqueeze", scales, 1))
	flat := func(t *Tensor) *Tensor { return s.Narrow(s.Reshape(t, -1), 0, 0, n) }
	return flat(blocks), func() {
		s.Copy(scales, s.largest(blocks, 1))
		s.Copy(codes, s.Op("bucketize.Tensor", flat(s.divideRows(blocks, scales)), moment[3], true))
	}
}
