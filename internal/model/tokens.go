package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/flow/flow/internal/torch"
)

// tokenRows are trained rows that stand in for some rows of a frozen table, as peft's trainable tokens do.
type tokenRows struct {
	layer string
	ids   []int64
	// inherited is how many of the ids came with the adapter's folder.
	inherited     int
	weight, table *Weight
}

func (m *Model) adaptTokens(newTokens []int32) error {
	a := m.adapter
	newTokens = slices.Clone(newTokens)
	for id := m.sourceVocab; id < m.Vocab; id++ {
		newTokens = append(newTokens, int32(id))
	}
	slices.Sort(newTokens)
	if n := len(newTokens); n > 0 && (newTokens[0] < 0 || int(newTokens[n-1]) >= m.Vocab) {
		return fmt.Errorf("the added tokens' ids %d to %d lie outside the model's vocabulary of %d", newTokens[0], newTokens[n-1], m.Vocab)
	}
	var ofTokens, ofOutput []int32
	for layer, ids := range a.tokens {
		switch {
		case matchesAny(m.Tokens.Name, []string{cmp.Or(layer, m.Tokens.Name)}):
			ofTokens = ids
		case layer == m.Output.Name && !m.tied():
			ofOutput = ids
		default:
			return fmt.Errorf("%s: trainable_token_indices: training rows of %q on their own is not supported", a.dir, layer)
		}
	}
	input := m.addRows(m.Stages[0], m.Tokens.Name, m.Tokens.Weight, ofTokens, newTokens)
	if input != nil {
		m.Tokens.Forward = input.wrapLookup(m.Tokens.Forward)
	}
	if bias := m.Output.Bias; bias != nil {
		// An adapter does not hold the bias, so it must grow as transformers will grow it for peft.
		bias.growsByZeros = m.tied()
	}
	output := input
	if !m.tied() {
		output = m.addRows(m.Head, m.Output.Name, m.Output.Weight, ofOutput, newTokens)
	} else if input != nil {
		m.Head.Weights = append(m.Head.Weights, input.weight)
	}
	if output != nil {
		base := m.Output.Factors
		m.Output.Factors = func(s *torch.Scope, p *Pass, x *torch.Tensor) (_, _ *torch.Tensor) {
			x, table := base(s, p, x)
			return x, s.Compute(func(s *torch.Scope) *torch.Tensor {
				return s.Op("index_copy", s.Cast(table, torch.Float32), 0, s.FromInts(output.ids), output.weight.Value)
			})
		}
	}
	return nil
}

// addRows returns nil if there are no ids.
func (m *Model) addRows(stage *Stage, layer string, table *Weight, inherited, added []int32) *tokenRows {
	r := &tokenRows{layer: layer, table: table, inherited: len(inherited)}
	seen := map[int32]bool{}
	for _, id := range slices.Concat(inherited, added) {
		if !seen[id] {
			seen[id], r.ids = true, append(r.ids, int64(id))
		}
	}
	if len(r.ids) == 0 {
		return nil
	}
	r.weight = m.addWeight(stage, layer+".token_adapter.trainable_tokens_delta", table.Role, func(s *torch.Scope, _ []int) *torch.Tensor {
		return s.Rows(table.Value, s.FromInts(r.ids))
	}, len(r.ids), table.Shape[1])
	m.adapter.rows = append(m.adapter.rows, r)
	m.adapter.merges[table] = func(s *torch.Scope, t *torch.Tensor) { s.Op("index_copy_", t, 0, s.FromInts(r.ids), r.weight.Value) }
	return r
}

// wrapLookup replaces the looked-up rows afterwards, which needs no copy of the table.
func (r *tokenRows) wrapLookup(base Forward) Forward {
	slots := map[int64]int64{}
	for slot, id := range r.ids {
		slots[id] = int64(slot)
	}
	return func(s *torch.Scope, p *Pass, ids *torch.Tensor) *torch.Tensor {
		which := make([]int64, len(p.IDs))
		for i, id := range p.IDs {
			slot, trained := slots[id]
			if which[i] = slot; !trained {
				which[i] = -1
			}
		}
		slot := s.FromInts(which)
		rows := s.Embedding(r.weight.Value, s.Op("clamp_min", slot, 0), -1)
		return s.Op("where.self", s.Op("unsqueeze", s.Op("ge.Scalar", slot, 0), 1), rows, base(s, p, ids))
	}
}
