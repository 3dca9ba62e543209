package stages

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/pretrained"
	"github.com/flow/flow/internal/train"
	"github.com/flow/flow/pipeline"
)

// modelPlan is what is known of the model before its weights are fetched or libtorch is loaded.
type modelPlan struct {
	name    string
	source  *pretrained.Model
	options train.Options
	facts   train.Facts
	// own is the tokenizer that came with the model, if one did and the data is to be held to it.
	own *tokenizer.Tokenizer
}

func planModel(ctx context.Context, p *pipeline.Plan, keys *stepKeys, data Info) (m *modelPlan, err error) {
	m = &modelPlan{name: keys.Model, options: keys.options()}
	var pin pretrained.Pin
	p.Pinned(&pin)
	if m.source, err = pretrained.Resolve(ctx, keys.Model, pin, hubOptions(&p.Env)); err != nil {
		return nil, err
	}
	m.source.Locate(&m.options)
	m.options.Seed, m.options.RowLength = uint64(p.Seed()), data.RowLength
	if m.options.BatchSize = data.batchSize; len(data.AddedTokens) > 0 {
		m.options.Vocab, m.options.NewTokens = data.Tokenizer.Size(), data.AddedTokens
	}
	if m.facts, err = train.Inspect(m.options); err == nil && m.chooseObjective(data) {
		m.facts, err = train.Inspect(m.options)
	}
	if err != nil {
		var errs []error
		for _, err := range unjoin(err) {
			key, text := keyOf(err)
			errs = append(errs, p.Errorf(key, "%s", text))
		}
		return nil, errors.Join(errs...)
	}
	if !m.options.Random && !keys.AnyTokenizer {
		if m.own, err = m.source.Tokenizer(ctx); err != nil {
			return nil, fmt.Errorf("cannot compare the data's tokenizer with the model's own: %w; set step.any_tokenizer to go on without that", err)
		}
	}
	if data.Tokenizer != nil {
		if err := m.takes(data); err != nil {
			return nil, p.Errorf("model", "%v", err)
		}
	}
	return m, p.Pin(m.source.Pin())
}

// chooseObjective adds next-sentence prediction if the graph is silent and the data has its labels.
func (m *modelPlan) chooseObjective(data Info) (changed bool) {
	if changed = m.options.Objective == "" && m.facts.NextSentence && data.Paired; changed {
		m.options.Objective = withNextSentence
	}
	return changed
}

const withNextSentence = "mlm+nsp"

// takes returns an error unless the model can be given the rows.
func (m *modelPlan) takes(data Info) error {
	switch {
	case m.facts.Encoder && !data.Labelled:
		return fmt.Errorf("%s is an encoder, and learns from masked tokens; put a mask stage after batch", m.name)
	case !m.facts.Encoder && (data.Labelled || data.Paired):
		return fmt.Errorf("%s is a decoder, but the rows are masked or paired for an encoder; remove mask and pair, or choose an encoder", m.name)
	case m.options.Objective == withNextSentence && !data.Paired:
		return fmt.Errorf("the objective is %s, but the rows have no next-sentence labels; add a pair stage, or set step.objective to mlm", withNextSentence)
	case data.RowLength > m.facts.Positions:
		return fmt.Errorf("rows have up to %d tokens, but %s has %d positions; lower pack.length", data.RowLength, m.name, m.facts.Positions)
	}
	tok := data.Tokenizer
	if m.own != nil && m.own.Fingerprint() != tok.Fingerprint() {
		for id := range int32(min(m.own.Size(), tok.Size())) {
			if theirs, ours := m.own.Token(id), tok.Token(id); theirs != ours && !slices.Contains(data.AddedTokens, id) {
				return fmt.Errorf("the data's tokenizer is not that of %s: id %d is %q, not %q; set tokenize.tokenizer to the model, or set step.any_tokenizer",
					m.name, id, ours, theirs)
			}
		}
	}
	if tok.Size() > m.facts.Vocab {
		fix := "use the model's tokenizer, and tokenize.add_tokens for new tokens"
		if m.options.Random {
			fix = fmt.Sprintf("set step.config.vocab_size to %d", tok.Size())
		}
		return fmt.Errorf("the data's tokenizer has %d tokens, but %s has embeddings for %d; %s", tok.Size(), m.name, m.facts.Vocab, fix)
	}
	return nil
}
