package torch

import "math"

// GradNorm returns the Euclidean norm of all the fp32 tensors together. It is not finite if any
// element is not. It waits for the device.
func (s *Scope) GradNorm(grads []*Tensor) (norm float64) {
	if len(grads) == 0 {
		return 0
	}
	if s.device.loops {
		return math.Sqrt(s.call("flow::sum_squares", grads)[0].(float64))
	}
	s.Nested(func(s *Scope) {
		norm = s.Item(s.Op("linalg_vector_norm", s.Op("stack", s.OpN("_foreach_norm.Scalar", grads))))
	})
	return norm
}

// AdamWStep holds the settings of one update, which follows torch.optim.AdamW.
type AdamWStep struct {
	Step                               int // counts from 1
	LR, Beta1, Beta2, Eps, WeightDecay float64
	// GradScale multiplies the gradients as they are read, for clipping and loss scaling. Use 1 for neither.
	GradScale float64
}

// AdamW updates weights and their moments in place. All are contiguous fp32, and the moments start
// as zeros. The gradients hold arbitrary values afterwards.
func (s *Scope) AdamW(weights, grads, means, squares []*Tensor, step AdamWStep) {
	if s.device.loops || len(weights) == 0 {
		for i, weight := range weights {
			s.adamWLoop(weight, grads[i], means[i:i+1], squares[i:i+1], step)
		}
		return
	}
	s.NoGrad(func() {
		s.Nested(func(s *Scope) {
			count, counts := s.Full(Float32, float64(step.Step)), make([]*Tensor, len(weights))
			for i := range counts {
				counts[i] = count
			}
			s.Op("_fused_adamw_", weights, grads, means, squares, []*Tensor{}, counts,
				step.LR, step.Beta1, step.Beta2, step.WeightDecay, step.Eps, false, false, s.Full(Float32, 1/step.GradScale))
		})
	})
}

func (s *Scope) adamWLoop(weight, grad *Tensor, mean, square []*Tensor, step AdamWStep) {
	corrected := func(beta float64) float64 { return 1 - math.Pow(beta, float64(step.Step)) }
	s.call("flow::adamw", weight, grad, mean, square, step.GradScale, 1-step.LR*step.WeightDecay, 1-step.Beta1, 1-step.Beta2,
		step.LR/corrected(step.Beta1), 1/math.Sqrt(corrected(step.Beta2)), step.Eps)
}
