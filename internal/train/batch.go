package train

import (
	"fmt"

	"github.com/flow/flow/internal/model"
	"github.com/flow/flow/internal/torch"
)

// batch is rows laid end to end, each token with the target that follows it.
type batch struct {
	ids, targets []int64
	lengths      []int
	// count is the number of targets, and longest the most tokens in a row.
	count, longest int
}

// checkRows refuses what libtorch would only crash on.
func (f Facts) checkRows(rows []Row) error {
	for i, row := range rows {
		sum := 0
		for _, n := range row.Lengths {
			if sum += int(n); n < 0 {
				return fmt.Errorf("row %d: a document has %d tokens", i, n)
			}
		}
		switch n := len(row.IDs); {
		case n > f.Positions:
			return tooLong(n, f.Positions)
		case row.Lengths != nil && sum != n:
			return fmt.Errorf("row %d has %d tokens, but its documents' lengths sum to %d", i, n, sum)
		case row.Mask != nil && len(row.Mask) != n:
			return fmt.Errorf("row %d has %d tokens, but its mask has %d", i, n, len(row.Mask))
		}
		if err := f.checkIDs(row.IDs); err != nil {
			return err
		}
	}
	return nil
}

func (f Facts) checkIDs(ids []int32) error {
	for _, id := range ids {
		if id < 0 || int(id) >= f.Vocab {
			return fmt.Errorf("the token id %d lies outside the model's vocabulary of %d; use the model's own tokenizer", id, f.Vocab)
		}
	}
	return nil
}

// flatten goes by lengths and never by ids, so an EOS that is also the padding id stays a target.
func flatten(rows []Row, isolate bool) (b batch) {
	for _, row := range rows {
		b.longest = max(b.longest, len(row.IDs))
		lengths := row.Lengths
		if !isolate || lengths == nil {
			lengths = []int32{int32(len(row.IDs))}
		}
		start := 0
		for _, n := range lengths {
			end := start + int(n)
			for i := start; i < end; i++ {
				target := int64(torch.Ignore)
				if next := i + 1; next < end && (row.Mask == nil || row.Mask[next]) {
					target = int64(row.IDs[next])
					b.count++
				}
				b.ids, b.targets = append(b.ids, int64(row.IDs[i])), append(b.targets, target)
			}
			if start = end; n > 0 {
				b.lengths = append(b.lengths, int(n))
			}
		}
	}
	return b
}

// sumPasses adds up the losses that pass returns for each micro-batch with a target. It reads them from
// the device only at the end, so that a GPU's queue never drains between passes.
func (t *Trainer) sumPasses(s *torch.Scope, rows []Row, size int, pass func(s *torch.Scope, in model.Input, targets []int64, firstRow int) *torch.Tensor) (sum float64) {
	var losses []*torch.Tensor
	for first := 0; first < len(rows); first += size {
		b := flatten(rows[first:min(first+size, len(rows))], t.facts.opts.Isolate)
		if b.count > 0 {
			in := model.Input{IDs: b.ids, Lengths: b.lengths, Compute: t.facts.compute()}
			losses = append(losses, s.Compute(func(s *torch.Scope) *torch.Tensor { return pass(s, in, b.targets, first) }))
		}
	}
	for _, loss := range losses {
		sum += s.Item(loss)
	}
	return sum
}
