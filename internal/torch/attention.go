package torch

import "math"

// Documents says how the tokens of a batch divide into sequences that do not see each other. It
// lives as long as the scope that made it.
type Documents struct {
	offsets []int   // where each starts, then the number of tokens
	longest int     // the most tokens in one
	device  *Tensor // the offsets as int32, for CUDA
}

// Documents describes consecutive sequences by their lengths. Make it once for all the layers.
func (s *Scope) Documents(lengths []int) *Documents {
	d := &Documents{offsets: make([]int, len(lengths)+1)}
	narrow := make([]int32, len(d.offsets))
	for i, n := range lengths {
		if n < 1 {
			failf("document %d has %d tokens", i, n)
		}
		d.offsets[i+1], d.longest = d.offsets[i]+n, max(d.longest, n)
		narrow[i+1] = int32(d.offsets[i+1])
	}
	if !s.device.loops {
		d.device = fromSlice(s, narrow, Int32, nil)
	}
	return d
}

// AttentionOptions vary Attention. The zero value is bidirectional, with no dropout.
type AttentionOptions struct {
	Causal bool
	// Scale multiplies the scores; 0 means 1/√d.
	Scale float64
	// Window, if not 0, lets a causal query see only this many keys, its own included.
	Window int
	// Dropout is the probability of dropping an attention weight, keyed by Seed.
	Dropout float64
	Seed    uint64
	// Keys, if set, divides k and v otherwise than q, for a key-value cache. A document's queries
	// are then its last positions.
	Keys *Documents
}

// Attention attends within each document. q is [tokens, heads, d]; k and v are [tokens, kvHeads,
// d], where kvHeads divides heads. They may be views of one product. The result is [tokens, heads·d].
func (s *Scope) Attention(q, k, v *Tensor, docs *Documents, opts AttentionOptions) *Tensor {
	if opts.Scale == 0 {
		opts.Scale = 1 / math.Sqrt(float64(q.Dim(2)))
	}
	if opts.Keys == nil {
		opts.Keys = docs
	}
	if s.device.loops {
		return s.Op("flow::attention", q, k, v, docs.offsets, opts.Keys.offsets, opts.Causal, opts.Window, opts.Scale, opts.Dropout, opts.Seed)
	}
	attend := (*Scope).attendEach
	if s.flashWorks(q.dtype, q.Dim(2), opts.Dropout > 0) {
		attend = (*Scope).attendPacked
	}
	if opts.Dropout > 0 {
		s.Seed(opts.Seed)
	}
	return s.Compute(func(s *Scope) *Tensor { return attend(s, q, k, v, docs, opts) })
}

// attendPacked is CUDA's flash attention, which takes all the documents at once.
func (s *Scope) attendPacked(q, k, v *Tensor, docs *Documents, opts AttentionOptions) *Tensor {
	args := []any{q, k, v, docs.device, opts.Keys.device, docs.longest, opts.Keys.longest, opts.Dropout, opts.Causal, false, Named{"scale", opts.Scale}}
	if opts.Causal && opts.Window > 0 {
		args = append(args, Named{"window_size_left", opts.Window - 1}, Named{"window_size_right", 0})
	}
	return s.Reshape(s.Op("_flash_attention_forward", args...), q.Dim(0), -1)
}

// attendEach hands the documents to libtorch one by one.
func (s *Scope) attendEach(q, k, v *Tensor, docs *Documents, opts AttentionOptions) *Tensor {
	split := func(t *Tensor, d *Documents) []*Tensor {
		lengths := make([]int, len(d.offsets)-1)
		for i := range lengths {
			lengths[i] = d.offsets[i+1] - d.offsets[i]
		}
		// The memory-efficient kernel knows nothing of grouped heads.
		if group := q.Dim(1) / t.Dim(1); group > 1 {
			t = s.Op("repeat_interleave.self_int", t, group, 1)
		}
		return s.Split(s.Op("unsqueeze", s.Transpose(t, 0, 1), 0), 2, lengths...)
	}
	qs, ks, vs := split(q, docs), split(k, opts.Keys), split(v, opts.Keys)
	outs := make([]*Tensor, len(qs))
	for i := range qs {
		queries, keys := qs[i].Dim(2), ks[i].Dim(2)
		var mask *Tensor
		if opts.Causal && (queries != keys || (opts.Window > 0 && opts.Window < keys)) {
			mask = s.Op("tril", s.Full(Bool, 1, queries, keys), keys-queries)
			if opts.Window > 0 {
				mask = s.Op("triu", mask, keys-queries-opts.Window+1)
			}
		}
		out := s.Op("scaled_dot_product_attention", qs[i], ks[i], vs[i], mask, opts.Dropout, opts.Causal && mask == nil, opts.Scale)
		outs[i] = s.Reshape(s.Transpose(out, 1, 2), queries, -1)
	}
	return s.Cat(0, outs...)
}
