package torch

// Ignore is the target of a token that is not predicted. Any negative target means the same.
const Ignore = -1

// CrossEntropy returns the loss, summed over the targets, of the output layer hidden·weightᵀ +
// bias, as an fp32 scalar with no history. hidden is [tokens, h] in the compute type, weight is
// [vocabulary, h], bias may be nil, and there is one target for each token. The logits never exist
// in full, and ignored tokens cost nothing.
func (s *Scope) CrossEntropy(hidden, weight, bias *Tensor, targets []int64) (loss *Tensor) {
	s.NoGrad(func() { loss = s.plainLoss(hidden, weight, bias, targets) })
	return loss
}

// CrossEntropyBackward is CrossEntropy with the backward pass of scale·loss done at once. It adds
// to the gradients of weight and bias, if they are leaves that require one, and returns the
// gradient of hidden, for Backward. The loss that it returns is not scaled.
func (s *Scope) CrossEntropyBackward(hidden, weight, bias *Tensor, targets []int64, scale float64) (loss, grad *Tensor) {
	hidden = s.Leaf(hidden)
	loss = s.plainLoss(hidden, weight, bias, targets)
	s.Backward(s.Scale(loss, scale), nil)
	return s.Detach(loss), s.Grad(hidden)
}

func (s *Scope) plainLoss(hidden, weight, bias *Tensor, targets []int64) *Tensor {
	return s.Compute(func(s *Scope) *Tensor {
		return s.Op("cross_entropy_loss", s.wide(s.Linear(hidden, weight, bias)), s.Op("clamp_min", s.FromInts(targets), -1), nil, 2, -1)
	})
}
