package train

import (
	"errors"
	"fmt"

	"github.com/flow/flow/internal/model"
	"github.com/flow/flow/internal/torch"
)

// Evaluate scores the rows without dropout.
func (t *Trainer) Evaluate(rows []Row) (Scores, error) {
	if err := t.facts.checkRows(rows); err != nil {
		return Scores{}, err
	}
	m, whole := t.facts.model, t.facts.flatten(rows)
	var sums model.Sums
	err := t.do(func(s *torch.Scope) error {
		size := t.rowsAPass(whole.longest, len(rows)) // a copy: evaluating must not change how training rounds
		return t.shrinking(s, &size, len(rows), func(s *torch.Scope) {
			sums = t.sumPasses(s, rows, size, func(s *torch.Scope, b batch, _ int) *torch.Tensor {
				p := m.Begin(s, b.Input)
				return m.Score(s, p, m.Forward(s, p), b.Targets)
			})
		})
	})
	return Scores{
		Sum: sums.Loss, Targets: whole.count, Correct: int(sums.Correct),
		NextSum: sums.NextLoss, Pairs: len(whole.Next), NextCorrect: int(sums.NextCorrect),
	}, err
}

// Fill returns an encoder's k likeliest tokens at each of the positions of one sequence, the likeliest
// first. It computes in fp32 whatever the precision, as transformers' fill-mask pipeline will.
func (t *Trainer) Fill(ids []int32, positions []int, k int) ([][]Prediction, error) {
	f, in := t.facts, model.Input{Lengths: []int{len(ids)}, Compute: torch.Float32}
	switch {
	case !f.Encoder:
		return nil, fmt.Errorf("step.model: %s is a decoder, which continues text and cannot fill in blanks", f.Architecture)
	case len(ids) > f.Positions:
		return nil, fmt.Errorf("a text of %d tokens is longer than the model's %d positions; shorten it", len(ids), f.Positions)
	case k < 1:
		return nil, fmt.Errorf("the number of predictions is %d, and must be 1 or more", k)
	}
	for _, at := range positions {
		if at < 0 || at >= len(ids) {
			return nil, fmt.Errorf("the position %d lies outside a text of %d tokens", at, len(ids))
		}
		in.Wanted = append(in.Wanted, int64(at))
	}
	if err := f.checkIDs(ids); err != nil || len(positions) == 0 {
		return nil, err
	}
	in.IDs, k = widen(nil, ids), min(k, f.Vocab)
	all := make([][]Prediction, len(positions))
	err := t.do(func(s *torch.Scope) error {
		p := f.model.Begin(s, in)
		top := s.OpN("topk", s.Op("softmax.int", f.model.Logits(s, p, f.model.Forward(s, p)), 1), k)
		probabilities := s.Floats(top[0])
		for i, id := range s.Ints(top[1]) {
			if !finite(float64(probabilities[i])) {
				return errors.New("the model's scores are not finite, so it cannot fill in blanks")
			}
			all[i/k] = append(all[i/k], Prediction{ID: int32(id), Probability: float64(probabilities[i])})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}
