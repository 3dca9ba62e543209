package train

import "errors"

// Evaluate scores the rows without dropout.
func (t *Trainer) Evaluate(rows []Row) (scores Scores, err error) {
	scores.Sum, scores.Targets, err = t.Loss(rows)
	return scores, err
}

// Fill returns an encoder's k likeliest tokens at each of the positions of one sequence.
func (t *Trainer) Fill(ids []int32, positions []int, k int) ([][]Prediction, error) {
	return nil, errors.New("only an encoder fills in blanks")
}
