package train

import (
	"errors"
	"fmt"

	"github.com/flow/flow/internal/model"
	"github.com/flow/flow/internal/torch"
)

// batch is rows laid end to end, with what they predict.
type batch struct {
	model.Input
	model.Targets
	// count is the number of tokens to predict, and longest the most tokens in a row.
	count, longest int
}

func (b batch) empty() bool { return b.count == 0 && len(b.Next) == 0 }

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
		if err := f.checkLabels(row); err != nil {
			return fmt.Errorf("row %d: %w", i, err)
		}
	}
	return nil
}

func (f Facts) checkLabels(row Row) error {
	n, nsp := len(row.IDs), f.model.Next != nil
	switch {
	case !f.Encoder && row.Labels != nil:
		return fmt.Errorf("it has masked tokens, but %s is a decoder; remove the mask stage, or train an encoder", f.Architecture)
	case !f.Encoder || n == 0:
		return nil
	case row.Labels == nil:
		return fmt.Errorf("it has no masked tokens, which the encoder %s learns from; add a mask stage after batch", f.Architecture)
	case len(row.Labels) != n:
		return fmt.Errorf("it has %d tokens, but %d labels", n, len(row.Labels))
	case row.Segments != nil && len(row.Segments) != n:
		return fmt.Errorf("it has %d tokens, but %d segment ids", n, len(row.Segments))
	case nsp && row.Next == nil:
		return errors.New("it has no next-sentence label; add a pair stage, or set step.objective to mlm")
	case nsp && len(row.Next) != len(row.documents()):
		return fmt.Errorf("it has %d documents, but %d next-sentence labels", len(row.documents()), len(row.Next))
	}
	for _, label := range row.Labels {
		if label != NoLabel && (label < 0 || int(label) >= f.Vocab) {
			return fmt.Errorf("the label %d lies outside the model's vocabulary of %d; use the model's own tokenizer", label, f.Vocab)
		}
	}
	for _, segment := range row.Segments {
		if segment < 0 || int(segment) >= f.TokenTypes {
			return fmt.Errorf("the segment id %d lies outside the model's type_vocab_size of %d; use data made for this model", segment, f.TokenTypes)
		}
	}
	for _, label := range row.Next {
		if nsp && label != 0 && label != 1 && label != NoLabel {
			return fmt.Errorf("the next-sentence label %d is neither 0 nor 1", label)
		}
	}
	return nil
}

func (row Row) documents() []int32 {
	if row.Lengths == nil {
		return []int32{int32(len(row.IDs))}
	}
	return row.Lengths
}

func widen(to []int64, values []int32) []int64 {
	for _, v := range values {
		to = append(to, int64(v))
	}
	return to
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
func (f Facts) flatten(rows []Row) (b batch) {
	b.Compute = f.compute()
	var firsts []int64
	for _, row := range rows {
		if len(row.IDs) == 0 {
			continue
		}
		sequences := row.documents()
		if !f.opts.Isolate {
			sequences = []int32{int32(len(row.IDs))}
		}
		if f.Encoder {
			b.addLabels(row)
		} else {
			b.addFollowing(row, sequences)
		}
		if f.model.Next != nil {
			firsts = b.addPairs(row, firsts)
		}
		for _, n := range sequences {
			if n > 0 {
				b.Lengths = append(b.Lengths, int(n))
			}
		}
		b.IDs, b.longest = widen(b.IDs, row.IDs), max(b.longest, len(row.IDs))
	}
	b.Wanted = append(b.Wanted, firsts...)
	return b
}

// addFollowing has each token predict the one after it in its sequence.
func (b *batch) addFollowing(row Row, sequences []int32) {
	start := 0
	for _, n := range sequences {
		end := start + int(n)
		for next := start + 1; next <= end; next++ {
			target := int64(torch.Ignore)
			if next < end && (row.Mask == nil || row.Mask[next]) {
				target = int64(row.IDs[next])
				b.count++
			}
			b.Tokens = append(b.Tokens, target)
		}
		start = end
	}
}

// addLabels asks for the labelled positions alone. Like addPairs it comes before the row's ids are added.
func (b *batch) addLabels(row Row) {
	for i, label := range row.Labels {
		if label != NoLabel {
			b.Wanted, b.Tokens = append(b.Wanted, int64(len(b.IDs)+i)), append(b.Tokens, int64(label))
			b.count++
		}
	}
	if row.Segments == nil {
		row.Segments = make([]int32, len(row.IDs))
	}
	b.Segments = widen(b.Segments, row.Segments)
}

// addPairs adds to firsts the first token of each labelled document, which is where its pair is judged.
func (b *batch) addPairs(row Row, firsts []int64) []int64 {
	at := int64(len(b.IDs))
	for i, n := range row.documents() {
		if n > 0 && row.Next[i] != NoLabel {
			firsts, b.Next = append(firsts, at), append(b.Next, int64(row.Next[i]))
		}
		at += int64(n)
	}
	return firsts
}

// sumPasses adds up what pass returns for each micro-batch with a target. It reads the results from the
// device only at the end, so that a GPU's queue never drains between passes.
func (t *Trainer) sumPasses(s *torch.Scope, rows []Row, size int, pass func(s *torch.Scope, b batch, firstRow int) *torch.Tensor) (sums model.Sums) {
	var results []*torch.Tensor
	for first := 0; first < len(rows); first += size {
		if b := t.facts.flatten(rows[first:min(first+size, len(rows))]); !b.empty() {
			results = append(results, s.Compute(func(s *torch.Scope) *torch.Tensor { return pass(s, b, first) }))
		}
	}
	for _, result := range results {
		sums.Add(s, result)
	}
	return sums
}
