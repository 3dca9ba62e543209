package model

import "github.com/flow/flow/internal/torch"

// logitsAtOnce bounds the memory of scoring an encoder, which needs whole rows of logits.
const logitsAtOnce = 1 << 23

// Targets say what the rows of the last block's output predict: first one row for each of Tokens, then
// one for each of Next. Only a decoder's may be torch.Ignore; an encoder leaves those out by Input.Wanted.
type Targets struct{ Tokens, Next []int64 }

// Sums add up the losses and the right answers of each head.
type Sums struct{ Loss, NextLoss, Correct, NextCorrect float64 }

// Add reads a result of Score or LossBackward, which waits for the device.
func (sums *Sums) Add(s *torch.Scope, result *torch.Tensor) {
	fields := []*float64{&sums.Loss, &sums.NextLoss, &sums.Correct, &sums.NextCorrect}
	for i, v := range s.Floats(result) {
		*fields[i] += float64(v)
	}
}

// eachHead calls f for each head that has targets, with its rows of x. It returns a vector in the order
// of Sums, which holds zero where f gave nil or was not called.
func (m *Model) eachHead(s *torch.Scope, x *torch.Tensor, targets Targets,
	f func(o *Output, x *torch.Tensor, targets []int64) (loss, correct *torch.Tensor),
) *torch.Tensor {
	parts := make([]*torch.Tensor, 4)
	if n := len(targets.Tokens); len(targets.Next) == 0 {
		parts[0], parts[2] = f(m.Output, x, targets.Tokens)
	} else {
		if n > 0 {
			parts[0], parts[2] = f(m.Output, s.Narrow(x, 0, 0, n), targets.Tokens)
		}
		parts[1], parts[3] = f(m.Next, s.Narrow(x, 0, n, len(targets.Next)), targets.Next)
	}
	for i := range parts {
		if parts[i] == nil {
			parts[i] = s.Zeros(torch.Float32)
		}
	}
	return s.Op("stack", parts)
}

func (o *Output) factors(s *torch.Scope, p *Pass, x *torch.Tensor) (hidden, weight *torch.Tensor) {
	return o.Factors(s, p, o.stage.Forward(s, p, x))
}

// Logits returns the scores of every token of the vocabulary for each row of x, with no gradient.
func (m *Model) Logits(s *torch.Scope, p *Pass, x *torch.Tensor) (logits *torch.Tensor) {
	s.NoGrad(func() {
		hidden, weight := m.Output.factors(s, p, x)
		logits = s.Linear(hidden, weight, m.Output.Bias.value())
	})
	return logits
}

// Score returns what Sums.Add reads, with no gradient. Only an encoder counts its right answers.
func (m *Model) Score(s *torch.Scope, p *Pass, x *torch.Tensor, targets Targets) (result *torch.Tensor) {
	s.NoGrad(func() {
		result = m.eachHead(s, x, targets, func(o *Output, x *torch.Tensor, targets []int64) (_, _ *torch.Tensor) {
			hidden, weight := o.factors(s, p, x)
			if !m.Encoder {
				return s.CrossEntropy(hidden, weight, o.Bias.value(), targets), nil
			}
			return grade(s, hidden, s.Cast(weight, hidden.DType()), o.Bias.value(), targets)
		})
	})
	return result
}

func grade(s *torch.Scope, hidden, weight, bias *torch.Tensor, targets []int64) (loss, correct *torch.Tensor) {
	const summed = 2 // libtorch's Reduction::Sum
	loss, correct = s.Zeros(torch.Float32), s.Zeros(torch.Float32)
	rows := max(1, logitsAtOnce/weight.Dim(0))
	for at := 0; at < len(targets); at += rows {
		s.Nested(func(s *torch.Scope) {
			want := s.FromInts(targets[at:min(at+rows, len(targets))])
			logits := s.Cast(s.Linear(s.Narrow(hidden, 0, at, want.Len()), weight, bias), torch.Float32)
			s.Op("add_.Tensor", loss, s.Op("cross_entropy_loss", logits, want, nil, summed))
			s.Op("add_.Tensor", correct, s.Sum(s.Op("eq.Tensor", s.Op("argmax", logits, 1), want)))
		})
	}
	return loss, correct
}

// LossBackward returns the losses, for Sums.Add, after the heads' backward pass of scale times the tokens'
// loss plus nextScale times the pairs'. It also returns x's gradient.
func (m *Model) LossBackward(s *torch.Scope, p *Pass, x *torch.Tensor, targets Targets, scale, nextScale float64) (result, grad *torch.Tensor) {
	scales := map[*Output]float64{m.Output: scale, m.Next: nextScale}
	s.Nested(func(s *torch.Scope) {
		x := s.Leaf(x)
		result = m.eachHead(s, x, targets, func(o *Output, x *torch.Tensor, targets []int64) (_, _ *torch.Tensor) {
			hidden, weight := o.factors(s, p, x)
			// The loss gives gradients to leaves only, and an adapter computes the weight.
			leaf := weight
			if weight != o.Weight.Value {
				leaf = s.Leaf(weight)
			}
			loss, grad := s.CrossEntropyBackward(hidden, leaf, o.Bias.value(), targets, scales[o])
			s.Backward(hidden, grad)
			if leaf != weight {
				s.Backward(weight, s.Grad(leaf))
			}
			return loss, nil
		})
		result, grad = s.Keep(result), s.Keep(s.Grad(x))
	})
	return result, grad
}
