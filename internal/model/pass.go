package model

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"

	"github.com/flow/flow/internal/torch"
)

// Input is what one pass over the model works on.
type Input struct {
	IDs []int64
	// Lengths divide IDs into sequences that do not see each other, each with positions from zero.
	Lengths []int
	// Segments are an encoder's token types. Nil means all are 0.
	Segments []int64
	// Wanted, if set, lists the only tokens that an encoder's last block puts out.
	Wanted []int64
	// Compute is the type of the products. The stream between blocks is always fp32.
	Compute torch.DType
	// Dropout turns dropout on. Its draws are a function of Seed and of their place in the model.
	Dropout bool
	Seed    uint64
	// Cache, if set, holds the earlier tokens of the one sequence, and receives these.
	Cache *Cache
}

// Pass is an Input on the device. It lives as long as the scope that made it.
type Pass struct {
	Input
	ids, positions   *torch.Tensor
	segments, wanted *torch.Tensor
	causal           bool
	cos, sin         *torch.Tensor
	docs, keys       *torch.Documents
	past             int
	stage, draws     int
}

// Begin prepares what all stages of a pass share.
func (m *Model) Begin(s *torch.Scope, in Input) *Pass {
	p := &Pass{Input: in, ids: s.FromInts(in.IDs), docs: s.Documents(in.Lengths), causal: !m.Encoder}
	if c := in.Cache; c != nil {
		p.past, c.used = c.used, c.used+len(in.IDs)
		p.keys = s.Documents([]int{c.used})
	}
	positions := make([]int64, 0, len(in.IDs))
	for _, n := range in.Lengths {
		start := len(positions)
		for i := range n {
			positions = append(positions, int64(p.past+i))
		}
		if m.number != nil {
			m.number(in.IDs[start:start+n], positions[start:])
		}
	}
	if in.Segments != nil {
		p.segments = s.FromInts(in.Segments)
	} else if m.Encoder {
		p.segments = s.Zeros(torch.Int64, len(in.IDs))
	}
	if in.Wanted != nil {
		p.wanted = s.FromInts(in.Wanted)
	}
	p.positions = s.FromInts(positions)
	if m.rope != nil {
		p.cos, p.sin = m.rope.tables(s, p.positions)
	}
	return p
}

// Forward runs the embedding and every block with no gradient, keeping only the latest result.
func (m *Model) Forward(s *torch.Scope, p *Pass) (x *torch.Tensor) {
	s.NoGrad(func() {
		for _, stage := range m.Stages {
			next := stage.Forward(s, p, x)
			x.Free()
			x = next
		}
	})
	return x
}

// Seed mixes numbers into one seed.
func Seed(parts ...uint64) uint64 {
	var text []byte
	for _, part := range parts {
		text = binary.LittleEndian.AppendUint64(text, part)
	}
	return xxh3.Hash(text)
}

// draw returns the rate and the seed of the stage's next dropout.
func (p *Pass) draw(rate float64) (float64, uint64) {
	if !p.Dropout || rate == 0 {
		return 0, 0
	}
	p.draws++
	return rate, Seed(p.Seed, uint64(p.stage), uint64(p.draws))
}

func (p *Pass) dropout(s *torch.Scope, x *torch.Tensor, rate float64) *torch.Tensor {
	rate, seed := p.draw(rate)
	return s.Dropout(x, rate, seed)
}

// add returns the stream plus a branch after dropout.
func (p *Pass) add(s *torch.Scope, stream, branch *torch.Tensor, rate float64) *torch.Tensor {
	rate, seed := p.draw(rate)
	return s.DropoutAdd(stream, branch, rate, seed)
}

// attend is attention within each sequence, over the cache if there is one.
func (p *Pass) attend(s *torch.Scope, q, k, v *torch.Tensor, opts torch.AttentionOptions) *torch.Tensor {
	opts.Causal, opts.Keys = p.causal, p.keys
	opts.Dropout, opts.Seed = p.draw(opts.Dropout)
	if p.Cache != nil {
		k, v = p.Cache.extend(s, 2*p.stage, p.past, k), p.Cache.extend(s, 2*p.stage+1, p.past, v)
	}
	return s.Attention(q, k, v, p.docs, opts)
}

// Cache holds the keys and values of one growing sequence. The zero value is empty.
type Cache struct {
	used    int
	buffers map[int]*torch.Tensor
}

// extend stores x after the first past rows of a buffer, and returns all its rows.
func (c *Cache) extend(s *torch.Scope, slot, past int, x *torch.Tensor) *torch.Tensor {
	if c.buffers == nil {
		c.buffers = map[int]*torch.Tensor{}
	}
	if old := c.buffers[slot]; old == nil || old.Dim(0) < c.used {
		c.buffers[slot] = s.Empty(x.DType(), 2*c.used, x.Dim(1), x.Dim(2)).Retain()
		if old != nil {
			s.Copy(s.Narrow(c.buffers[slot], 0, 0, past), s.Narrow(old, 0, 0, past))
			old.Free()
		}
	}
	s.Copy(s.Narrow(c.buffers[slot], 0, past, x.Dim(0)), x)
	return s.Narrow(c.buffers[slot], 0, 0, c.used)
}

// Free releases the buffers.
func (c *Cache) Free() {
	for _, buffer := range c.buffers {
		buffer.Free()
	}
	*c = Cache{}
}
