package optim

import (
	"math"
	"slices"

	"github.com/flow/flow/internal/torch"
)

// minQuantized is the size below which 8-bit AdamW keeps a weight's state in 32 bits, as bitsandbytes does.
const minQuantized = 4096

// Weight is a trainable fp32 tensor.
type Weight struct {
	Name string
	// Role is linear, bias, norm, embedding or head.
	Role  string
	Value *torch.Tensor
}

// State is one tensor that the optimizer keeps for a weight. Its name starts with the weight's.
type State struct {
	Name  string
	Value *torch.Tensor
}

// part is the shape of a State.
type part struct {
	suffix string
	dtype  torch.DType
	shape  []int
}

func elements(shape []int) int {
	n := 1
	for _, d := range shape {
		n *= d
	}
	return n
}

func (c Config) parts(role string, shape []int) []part {
	n := elements(shape)
	switch {
	case c.Type == Adafactor && len(shape) == 2:
		return []part{{"exp_avg_sq_row", torch.Float32, shape[:1]}, {"exp_avg_sq_col", torch.Float32, shape[1:]}}
	case c.Type == Adafactor:
		return []part{{"exp_avg_sq", torch.Float32, shape}}
	case c.Type == AdamW8bit && role != "embedding" && n >= minQuantized:
		// Embeddings stay exact: their rows' gradients differ too much in size to share a scale.
		blocks := []int{(n + torch.Moment8Block - 1) / torch.Moment8Block}
		return []part{
			{"exp_avg.codes", torch.Uint8, shape}, {"exp_avg.scales", torch.Float32, blocks},
			{"exp_avg_sq.codes", torch.Uint8, shape}, {"exp_avg_sq.scales", torch.Float32, blocks},
		}
	}
	return []part{{"exp_avg", torch.Float32, shape}, {"exp_avg_sq", torch.Float32, shape}}
}

// StateBytes is the size of the state for one weight.
func (c Config) StateBytes(role string, shape []int) int64 {
	var n int64
	for _, p := range c.parts(role, shape) {
		n += int64(elements(p.shape) * p.dtype.Size())
	}
	return n
}

type slot struct {
	Weight
	decay float64
	state []State
	grad  *torch.Tensor // set only by reached
}

// Optimizer updates a fixed list of weights from their gradients.
type Optimizer struct {
	// Updates counts the updates made. With State it is all that a resume needs.
	Updates int

	config Config
	slots  []slot
}

// New returns an optimizer whose state is zero. c must have passed Check.
func New(s *torch.Scope, c Config, weights []Weight) *Optimizer {
	o := &Optimizer{config: c.Resolved()}
	for _, w := range weights {
		sl := slot{Weight: w}
		if !slices.Contains(o.config.NoDecay, w.Role) {
			sl.decay = c.WeightDecay
		}
		for _, p := range c.parts(w.Role, w.Value.Shape()) {
			sl.state = append(sl.state, State{w.Name + "." + p.suffix, s.Zeros(p.dtype, p.shape...)})
		}
		o.slots = append(o.slots, sl)
	}
	// Only now, so that running out of memory half way leaves nothing behind.
	for _, state := range o.State() {
		state.Value.Retain()
	}
	return o
}

// State returns the live tensors of the state.
func (o *Optimizer) State() []State {
	var all []State
	for _, sl := range o.slots {
		all = append(all, sl.state...)
	}
	return all
}

// Free releases the state.
func (o *Optimizer) Free() {
	for _, state := range o.State() {
		state.Value.Free()
	}
}

// GradNorm returns the norm of all gradients together, each of which is scale times too large.
func (o *Optimizer) GradNorm(s *torch.Scope, scale float64) float64 {
	var grads []*torch.Tensor
	for _, sl := range o.reached(s) {
		grads = append(grads, sl.grad)
	}
	return s.GradNorm(grads) / scale
}

// reached returns the slots that have a gradient. As in PyTorch, a head that had no target rests.
func (o *Optimizer) reached(s *torch.Scope) []slot {
	var all []slot
	for _, sl := range o.slots {
		if sl.grad = s.Grad(sl.Value); sl.grad != nil {
			all = append(all, sl)
		}
	}
	return all
}

// ClearGrads drops the gradients.
func (o *Optimizer) ClearGrads(s *torch.Scope) {
	var weights []*torch.Tensor
	for _, sl := range o.slots {
		weights = append(weights, sl.Value)
	}
	s.ClearGrads(weights...)
}

// Update clips the gradients and changes the weights. norm is what GradNorm returned for this scale.
func (o *Optimizer) Update(s *torch.Scope, lr, norm, scale float64) {
	c := o.config
	o.Updates++
	factor := 1 / scale
	if c.Clip > 0 {
		factor *= min(1, c.Clip/(norm+1e-6))
	}
	slots := o.reached(s)
	if c.Type == Adafactor {
		for _, sl := range slots {
			s.Nested(func(s *torch.Scope) { o.adafactor(s, sl, lr, factor) })
		}
		return
	}
	step := torch.AdamWStep{Step: o.Updates, LR: lr, Beta1: c.Betas[0], Beta2: c.Betas[1], Eps: c.Eps, GradScale: factor}
	for _, decay := range slices.Compact([]float64{0, c.WeightDecay}) {
		step.WeightDecay = decay
		var weights, grads, means, squares []*torch.Tensor
		for _, sl := range slots {
			switch state := sl.state; {
			case sl.decay != decay:
			case state[0].Value.DType() == torch.Uint8:
				s.AdamW8(sl.Value, sl.grad,
					torch.Moment8{Codes: state[0].Value, Scales: state[1].Value},
					torch.Moment8{Codes: state[2].Value, Scales: state[3].Value}, step)
			default:
				weights, grads = append(weights, sl.Value), append(grads, sl.grad)
				means, squares = append(means, state[0].Value), append(squares, state[1].Value)
			}
		}
		s.AdamW(weights, grads, means, squares, step)
	}
}

// adafactor follows transformers' with scale_parameter and relative_step off. The gradient turns into
// the update in place, so a matrix needs no temporary of its own size.
func (o *Optimizer) adafactor(s *torch.Scope, sl slot, lr, factor float64) {
	weight, update := s.Detach(sl.Value), s.Op("mul_.Scalar", sl.grad, factor)
	fresh := math.Pow(float64(o.Updates), -0.8)
	average := func(state State, squares *torch.Tensor) *torch.Tensor {
		return s.Op("lerp_.Scalar", state.Value, s.Op("add_.Scalar", squares, o.config.Eps), fresh)
	}
	if len(sl.state) == 2 {
		meanSquares := func(dim int) *torch.Tensor {
			return s.Scale(sumSquares(s, update, dim), 1/float64(update.Dim(dim)))
		}
		rows, columns := average(sl.state[0], meanSquares(1)), average(sl.state[1], meanSquares(0))
		s.Op("mul_.Tensor", update, s.Op("unsqueeze", s.Op("rsqrt", s.Op("div.Tensor", rows, s.Op("mean", rows))), 1))
		s.Op("mul_.Tensor", update, s.Op("rsqrt", columns))
	} else {
		s.Op("mul_.Tensor", update, s.Op("rsqrt", average(sl.state[0], s.Mul(update, update))))
	}
	rms := s.Op("sqrt", s.Scale(s.Sum(sumSquares(s, update, -1)), 1/float64(update.Len())))
	if sl.decay != 0 {
		s.Op("mul_.Scalar", weight, 1-lr*sl.decay)
	}
	s.Op("addcdiv_", weight, update, s.Op("clamp_min", rms, 1.0), -lr)
}

func sumSquares(s *torch.Scope, t *torch.Tensor, dim int) *torch.Tensor {
	return s.Op("square", s.Op("linalg_vector_norm", t, 2, []int{dim}))
}
