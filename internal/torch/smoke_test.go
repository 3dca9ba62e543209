package torch

import "testing"

func TestSmoke(t *testing.T) {
	d, err := Open(t.Context(), DeviceOptions{Name: "cpu"})
	if err != nil {
		t.Fatal(err)
	}
	t.Log(d.Info())
	if err := d.Do(func(s *Scope) error {
		w := s.Leaf(s.Randn(16, 16))
		x := s.Embedding(w, s.FromInts([]int64{1, 2, 3, 4, 5}), -1)
		h := s.Linear(s.RMSNorm(s.LayerNorm(x, nil, nil, 1e-5, Float32), s.Randn(16), 1, 1e-5, BFloat16), w, nil)
		q := s.Rotary(s.Reshape(h, 5, 2, 8), s.Randn(5, 4), s.Randn(5, 4))
		h = s.Attention(q, q, q, s.Documents([]int{2, 3}), AttentionOptions{Causal: true, Window: 2, Dropout: .1})
		h = s.DropoutAdd(x, s.Gated(h, h, GELUTanh), .1, 3)
		l, g := s.CrossEntropyBackward(h, w, nil, []int64{1, 2, -1, 3, 4}, 1)
		s.Backward(h, g)
		t.Log(s.Item(l), s.GradNorm([]*Tensor{s.Grad(w)}), s.Memory())
		s.AdamW([]*Tensor{w}, []*Tensor{s.Grad(w)}, []*Tensor{s.Zeros(Float32, 16, 16)}, []*Tensor{s.Zeros(Float32, 16, 16)}, AdamWStep{1, .1, .9, .9, 1e-8, 0, 1})
		return nil
	}); err != nil {
		t.Fatal(err)
	}
}
