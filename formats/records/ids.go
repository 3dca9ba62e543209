package records

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/flow/flow/formats/records/internal/jsonscan"
)

// AllTargets is the value of Spec.Targets with which every token is trained on.
const AllTargets = "all"

// ignored is the label with which transformers leaves a token out of the loss.
const ignored = -100

// idSlots are the fields beside the ids that say which of them count.
type idSlots struct {
	padding []int
	// targets has the field that Spec.Targets names or, if it names none, those that it might.
	targets []int
}

func (p *Parser) planIDs() {
	s := p.spec
	p.want("ids", s.IDs, false)
	beside := func(names ...string) (slots []int) {
		if s.NoHeader || s.IDs == "." {
			return nil
		}
		for _, name := range names {
			slot := p.want("ids", s.IDs[:strings.LastIndexByte(s.IDs, '.')+1]+name, false)
			p.fields[slot].optional, slots = true, append(slots, slot)
		}
		return slots
	}
	p.idSlots.padding = beside("attention_mask")
	switch s.Targets {
	case "":
		p.idSlots.targets = beside("labels", "loss_mask", "completion_mask", "assistant_masks")
	case AllTargets:
	default:
		p.idSlots.targets = []int{p.want("targets", s.Targets, false)}
	}
}

func (d *decoder) ids(r *Record) (err error) {
	if r.IDs, err = d.numbers(0, "token ids"); err != nil {
		return err
	}
	stored := len(r.IDs)
	var attended []int32
	for _, slot := range d.idSlots.padding {
		if kind := d.slots[slot].Kind; kind != jsonscan.Missing && kind != jsonscan.Null {
			if attended, err = d.aligned(slot, stored); err != nil {
				return err
			}
		}
	}
	r.IDs = withoutPadding(r.IDs, attended)
	for at, id := range r.IDs {
		if id < 0 {
			return fmt.Errorf("field %q holds %d at position %d, which is not a token id", d.fields[0].name, id, at)
		} else if d.Vocabulary > 0 && int(id) >= d.Vocabulary {
			return fmt.Errorf("field %q holds the id %d, but the tokenizer has only %d; set parse.tokenizer to the one that made the ids",
				d.fields[0].name, id, d.Vocabulary)
		}
	}
	for _, slot := range d.idSlots.targets {
		if d.slots[slot].Kind == jsonscan.Missing {
			continue
		}
		name := d.fields[slot].name
		labels, err := d.aligned(slot, stored)
		if err == nil {
			r.Targets, err = targetsOf(name, r.IDs, withoutPadding(labels, attended))
		}
		if d.spec.Targets != "" {
			return err
		}
		// A field that is no list of labels, such as a class, is none of our business. Nothing
		// predicts the first token.
		if err == nil && len(r.Targets) > 0 && slices.Contains(r.Targets[1:], false) {
			return fmt.Errorf("field %q leaves tokens out of the loss; set parse.targets to %s to do the same, or to %s to train on every token", name, name, AllTargets)
		}
		r.Targets = nil
	}
	return nil
}

func withoutPadding(values, attended []int32) []int32 {
	if attended == nil {
		return values
	}
	kept := values[:0]
	for i, v := range values {
		if attended[i] != 0 {
			kept = append(kept, v)
		}
	}
	return kept
}

// targetsOf takes labels, each its token or -100, or else a mask of 0 and 1.
func targetsOf(name string, ids, labels []int32) ([]bool, error) {
	targets := make([]bool, len(ids))
	isMask := !slices.Equal(labels, ids) && !slices.ContainsFunc(labels, func(v int32) bool { return v != 0 && v != 1 })
	for i, label := range labels {
		switch {
		case isMask:
			targets[i] = label == 1
		case label == ids[i]:
			targets[i] = true
		case label != ignored:
			return nil, fmt.Errorf("field %q holds %d where the token is %d; give each token its own id or %d, unshifted, or give a mask of 0 and 1", name, label, ids[i], ignored)
		}
	}
	return targets, nil
}

// aligned reads a list that has a number for each token.
func (d *decoder) aligned(slot, tokens int) ([]int32, error) {
	values, err := d.numbers(slot, "numbers")
	if err == nil && len(values) != tokens {
		err = fmt.Errorf("field %q has %d numbers, but %q has %d", d.fields[slot].name, len(values), d.fields[0].name, tokens)
	}
	return values, err
}

func (d *decoder) numbers(slot int, of string) ([]int32, error) {
	list, err := d.list(slot, of)
	if err != nil {
		return nil, err
	}
	items := list[1 : len(list)-1]
	values := make([]int32, 0, bytes.Count(items, []byte{','})+1)
	if isBlank(items) {
		return values, nil
	}
	for item := range bytes.SplitSeq(items, []byte{','}) {
		text := frozen(bytes.TrimSpace(item)) // The string does not outlive the loop.
		n, ok := wholeNumber(text)
		if slot > 0 && (text == "true" || text == "false") {
			if n, ok = 0, true; text == "true" {
				n = 1
			}
		}
		if !ok || n < math.MinInt32 || n > math.MaxInt32 {
			return nil, fmt.Errorf("field %q holds %.40s at position %d, so it is not a list of %s", d.fields[slot].name, text, len(values), of)
		}
		values = append(values, int32(n))
	}
	return values, nil
}
