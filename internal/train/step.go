package train

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/flow/flow/internal/model"
	"github.com/flow/flow/internal/optim"
	"github.com/flow/flow/internal/torch"
)

var errFrozen = errors.New("the model was loaded frozen, for evaluation and generation only")

// Step makes optimizer step n, counted from 1, at the rate lr. After a *NonFiniteError the weights and
// the optimizer are as they were.
func (t *Trainer) Step(n int, rows []Row, lr float64) (r Result, err error) {
	if t.facts.opts.Frozen {
		return r, errFrozen
	}
	if !finite(lr) || lr < 0 {
		return r, fmt.Errorf("step %d: the learning rate is %v", n, lr)
	}
	if err := t.facts.checkRows(rows); err != nil {
		return r, err
	}
	whole := t.facts.flatten(rows)
	r = Result{Tokens: len(whole.IDs), Targets: whole.count, Pairs: len(whole.Next), Skipped: true}
	err = t.change(func(s *torch.Scope) error {
		if r.LossScale = t.scaler.Scale; whole.empty() {
			return nil
		}
		t.microBatch = t.rowsAPass(whole.longest, len(rows))
		defer t.traceStep(s)()
		return t.step(s, n, rows, lr, &r)
	})
	return r, err
}

func (t *Trainer) step(s *torch.Scope, n int, rows []Row, lr float64, r *Result) error {
	optimizer, scale := t.needOptimizer(s), t.scaler.factor()
	defer optimizer.ClearGrads(s)
	err := t.shrinking(s, &t.microBatch, len(rows), func(s *torch.Scope) {
		optimizer.ClearGrads(s) // of a try that ran out of memory
		targets, pairs := float64(max(r.Targets, 1)), float64(max(r.Pairs, 1))
		sums := t.accumulate(s, n, rows, scale/targets, scale/pairs)
		r.NextLoss = sums.NextLoss / pairs
		r.Loss = sums.Loss/targets + r.NextLoss
	})
	if err != nil {
		return err
	}
	norm := optimizer.GradNorm(s, scale)
	switch {
	case finite(r.Loss) && finite(norm):
		t.phase(s, "update", "weights", func(s *torch.Scope) { optimizer.Update(s, lr, norm, scale) })
		t.scaler.succeeded()
		r.GradNorm, r.Skipped = norm, false
	case !finite(r.Loss) || !t.scaler.backOff():
		return &NonFiniteError{Step: n, Loss: r.Loss, GradNorm: norm}
	}
	return nil
}

// accumulate adds to the weights' gradients that of scale times the tokens' summed loss plus nextScale
// times the pairs', and returns those sums.
func (t *Trainer) accumulate(s *torch.Scope, n int, rows []Row, scale, nextScale float64) model.Sums {
	return t.sumPasses(s, rows, t.microBatch, func(s *torch.Scope, b batch, firstRow int) *torch.Tensor {
		b.Dropout, b.Seed = true, model.Seed(t.facts.opts.Seed, uint64(n), uint64(firstRow))
		return t.forwardBackward(s, t.facts.model.Begin(s, b.Input), b.Targets, scale, nextScale)
	})
}

// forwardBackward cuts the graph at each stage's border, and walks back over them one at a time.
func (t *Trainer) forwardBackward(s *torch.Scope, p *model.Pass, targets model.Targets, scale, nextScale float64) (loss *torch.Tensor) {
	m, recompute := t.facts.model, t.facts.opts.Recompute
	// No gradient has to reach the stages before the first that trains.
	first := slices.IndexFunc(m.Stages, (*model.Stage).Trains)
	if first < 0 {
		first = len(m.Stages)
	}
	inputs, outputs := make([]*torch.Tensor, len(m.Stages)), make([]*torch.Tensor, len(m.Stages))
	var x, grad *torch.Tensor
	for i, stage := range m.Stages {
		if inputs[i] = x; i > first {
			inputs[i] = s.Leaf(x)
		}
		t.phase(s, "forward", stage.Name, func(s *torch.Scope) {
			if recompute || i < first {
				s.NoGrad(func() { x = stage.Forward(s, p, inputs[i]) })
			} else {
				x = stage.Forward(s, p, inputs[i])
			}
			outputs[i] = s.Keep(x)
		})
	}
	t.phase(s, "loss", m.Head.Name, func(s *torch.Scope) {
		loss, grad = m.LossBackward(s, p, x, targets, scale, nextScale)
		s.Keep(loss)
		s.Keep(grad)
	})
	for i := len(m.Stages) - 1; i >= first; i-- {
		t.phase(s, "backward", m.Stages[i].Name, func(s *torch.Scope) {
			if recompute {
				outputs[i].Free()
				outputs[i] = m.Stages[i].Forward(s, p, inputs[i])
			}
			s.Backward(outputs[i], grad)
			if grad.Free(); i > first {
				grad = s.Keep(s.Grad(inputs[i]))
			}
			outputs[i].Free()
			inputs[i].Free()
		})
	}
	return loss
}

func (t *Trainer) needOptimizer(s *torch.Scope) *optim.Optimizer {
	if t.optimizer == nil {
		var weights []optim.Weight
		for _, w := range t.facts.model.Trainable() {
			weights = append(weights, optim.Weight{Name: w.Name, Role: string(w.Role), Value: w.Value})
		}
		t.optimizer = optim.New(s, t.facts.opts.Optimizer, weights)
	}
	return t.optimizer
}

func finite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }
