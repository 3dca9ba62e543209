package torch

// Ignore is the target of a token that is not predicted. Any negative target means the same.
const Ignore = -1

// CrossEntropy returns the loss, summed over the targets, of the output layer hidden·weightᵀ +
// bias, as an fp32 scalar with no history. hidden is [tokens, h] in the compute type, weight is
// [vocabulary, h], bias may be nil, and there is one target for each token. The logits never exist
// in full, and ignored tokens cost nothing.
func (s *Scope) CrossEntropy(hidden, weight, bias *Tensor, targets []int64) (loss *Tensor) {
	s.NoGrad(func() { loss = s.chunkedLoss(hidden, weight, bias, targets, 0, nil) })
	return loss
}

// CrossEntropyBackward is CrossEntropy with the backward pass of scale·loss done at once. It adds
// to the gradients of weight and bias, if they are leaves that require one, and returns the
// gradient of hidden, for Backward. The loss that it returns is not scaled.
func (s *Scope) CrossEntropyBackward(hidden, weight, bias *Tensor, targets []int64, scale float64) (loss, grad *Tensor) {
	grad = s.Zeros(hidden.dtype, hidden.shape...)
	return s.chunkedLoss(hidden, weight, bias, targets, scale, grad), grad
}

// LossRows is how many of so many tokens have their logits at once. Each chunk costs a pass over the
// output layer and its gradient, so chunks are as large as is modest for the device.
func LossRows(tokens, vocabulary int, compute DType, cuda bool) int {
	bytes := 128 << 20
	if cuda {
		bytes = 1 << 30
	}
	most := max(bytes/(vocabulary*compute.Size()), 256)
	chunks := max((tokens+most-1)/most, 1)
	return (tokens + chunks - 1) / chunks
}

// chunkedLoss fills grad too, unless that is nil.
func (s *Scope) chunkedLoss(hidden, weight, bias *Tensor, targets []int64, scale float64, grad *Tensor) *Tensor {
	vocabulary := weight.Dim(0)
	if len(targets) != hidden.Dim(0) {
		failf("%d targets do not fit %v", len(targets), hidden)
	}
	var places, wanted []int64
	for i, target := range targets {
		if target >= int64(vocabulary) {
			failf("the target %d lies outside the vocabulary of %d", target, vocabulary)
		} else if target >= 0 {
			places, wanted = append(places, int64(i)), append(wanted, target)
		}
	}
	loss := s.Zeros(Float32)
	size := LossRows(len(places), vocabulary, hidden.dtype, s.device.info.CUDA)
	for at := 0; at < len(places); at += size {
		s.Nested(func(s *Scope) {
			end := min(at+size, len(places))
			index := s.FromInts(places[at:end])
			x := s.Leaf(s.Rows(s.Detach(hidden), index))
			logits := s.logits(x, weight, bias)
			slopes := s.Detach(logits)
			s.Op("add_.Tensor", loss, s.Sum(s.softmaxLoss(slopes, vocabulary, s.FromInts(wanted[at:end]), grad != nil, scale)))
			if grad != nil {
				s.Backward(logits, slopes)
				s.Op("index_copy_", grad, 0, index, s.Grad(x))
			}
		})
	}
	return loss
}

// logits may add columns of zeros: a GPU multiplies several times faster with aligned rows.
func (s *Scope) logits(x, weight, bias *Tensor) *Tensor {
	if s.device.loops {
		return s.Linear(x, weight, bias)
	}
	return s.Compute(func(s *Scope) *Tensor {
		columns := roundUp(weight.Dim(0), 8)
		if bias != nil {
			bias = s.pad(bias, columns)
		}
		return s.Linear(x, s.pad(s.Cast(weight, x.dtype), columns, weight.Dim(1)), bias)
	})
}

// softmaxLoss returns each row's loss. With backward, scale times its gradient replaces the logits.
func (s *Scope) softmaxLoss(logits *Tensor, vocabulary int, targets *Tensor, backward bool, scale float64) *Tensor {
	if s.device.loops {
		return s.Op("flow::softmax_loss", logits, targets, backward, scale)
	}
	if kernel := s.lossKernel(logits.dtype); kernel != nil {
		return s.launchLoss(kernel, logits, vocabulary, targets, backward, scale)
	}
	return s.plainLoss(logits, vocabulary, targets, backward, scale)
}

func (s *Scope) plainLoss(logits *Tensor, vocabulary int, targets *Tensor, backward bool, scale float64) *Tensor {
	return s.Compute(func(s *Scope) *Tensor {
		logits, targets = s.Narrow(logits, 1, 0, vocabulary), s.Op("unsqueeze", targets, 1)
		logs := s.Op("log_softmax.int", logits, 1, Float32)
		losses := s.Op("neg", s.Op("gather", logs, 1, targets))
		if backward {
			s.Op("scatter_add_", s.Op("exp_", logs), 1, targets, s.Full(Float32, -1, targets.shape...))
			s.Copy(logits, s.Op("mul_.Scalar", logs, scale))
		}
		return s.Reshape(losses, -1)
	})
}
