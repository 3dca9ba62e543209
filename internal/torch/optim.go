package torch

// GradNorm returns the Euclidean norm of all the fp32 tensors together. It is not finite if any
// element is not. It waits for the device.
func (s *Scope) GradNorm(grads []*Tensor) (norm float64) {
	if len(grads) == 0 {
		return 0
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
	if len(weights) == 0 {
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

// Moment8Block is the number of elements that share a scale in a Moment8.
const Moment8Block = 256

// A Moment8 is one of Adam's moments in 8 bits, as in bitsandbytes: each element is an index into
// a dynamic codebook, times its block's largest magnitude. Both tensors start as zeros.
type Moment8 struct {
	Codes  *Tensor // Uint8, one for each element of the weight
	Scales *Tensor // Float32, one for each Moment8Block elements, rounded up
}

// AdamW8 is AdamW for one weight whose moments are held in 8 bits.
func (s *Scope) AdamW8(weight, grad *Tensor, mean, square Moment8, step AdamWStep) {
	s.call("flow::adamw8", weight, grad, mean.Codes, mean.Scales, square.Codes, square.Scales,
		step.Step, step.LR, step.Beta1, step.Beta2, step.Eps, step.WeightDecay, step.GradScale)
}
