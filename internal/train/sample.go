package train

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// Check reports every option that is wrong or cannot take effect.
func (o GenerateOptions) Check() error {
	var errs []error
	fail := func(format string, args ...any) { errs = append(errs, fmt.Errorf(format, args...)) }
	if !(o.Temperature >= 0) || math.IsInf(o.Temperature, 0) {
		fail("temperature: %v must be a finite number, 0 or more", o.Temperature)
	}
	if o.TopK < 0 {
		fail("top_k: %d must be 0 or more", o.TopK)
	}
	if !(o.TopP >= 0 && o.TopP <= 1) {
		fail("top_p: %v must lie between 0 and 1", o.TopP)
	}
	if o.MaxTokens < 1 {
		fail("max_tokens: %d must be 1 or more", o.MaxTokens)
	} else if o.MinTokens < 0 || o.MinTokens > o.MaxTokens {
		fail("min_tokens: %d must lie between 0 and max_tokens (%d)", o.MinTokens, o.MaxTokens)
	}
	return errors.Join(errs...)
}

type candidate struct {
	id     int32
	weight float64
}

// candidates returns the tokens that may be drawn as new token number n, counted from 0, likeliest
// first, with weights in proportion to their probabilities. The filters run in transformers' order.
func (o GenerateOptions) candidates(logits []float32, n int) ([]candidate, error) {
	if o.Vocab > 0 {
		logits = logits[:min(o.Vocab, len(logits))]
	}
	all := make([]candidate, 0, len(logits))
	for id, logit := range logits {
		if math.IsNaN(float64(logit)) || math.IsInf(float64(logit), 0) {
			return nil, errors.New("the model's logits are not finite; its weights are broken, or it needs a higher precision")
		}
		if n >= o.MinTokens || !slices.Contains(o.Stop, int32(id)) {
			all = append(all, candidate{int32(id), float64(logit)})
		}
	}
	if len(all) == 0 {
		return nil, errors.New("min_tokens: every token is a stop token")
	}
	likelier := func(a, b candidate) int { return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(a.id, b.id)) }
	if o.Temperature == 0 {
		return []candidate{{slices.MinFunc(all, likelier).id, 1}}, nil
	}
	slices.SortFunc(all, likelier)
	if o.TopK > 0 {
		all = all[:min(o.TopK, len(all))]
	}
	top, total := all[0].weight, 0.0
	for i := range all {
		all[i].weight = math.Exp((all[i].weight - top) / o.Temperature)
		total += all[i].weight
	}
	if o.TopP > 0 && o.TopP < 1 {
		sum := 0.0
		for i, c := range all {
			if sum += c.weight; sum >= o.TopP*total {
				return all[:i+1], nil
			}
		}
	}
	return all, nil
}

func draw(from []candidate, random *rand.Rand) int32 {
	total := 0.0
	for _, c := range from {
		total += c.weight
	}
	left := random.Float64() * total
	for _, c := range from {
		if left -= c.weight; left < 0 {
			return c.id
		}
	}
	return from[0].id
}
