package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer/internal/added"
	"github.com/flow/flow/formats/tokenizer/internal/model"
	"github.com/flow/flow/formats/tokenizer/internal/normalize"
	"github.com/flow/flow/formats/tokenizer/internal/spec"
	"github.com/flow/flow/formats/tokenizer/internal/split"
)

// plan is a tokenizer's steps, arranged around the word cache: what comes before the cache runs on
// all of the text, and what comes after it only on words not seen before.
type plan struct {
	before []step
	ends   func(text string, buffer []int) []int // cuts a piece into words; if nil, it is one word
	after  []step
	model  model.Model

	// normalized holds the added tokens that the normalizer changes, as they are matched and decoded.
	normalized map[int32]string
}

// step returns one worker's sink, which passes on pieces of text to next and added tokens to emit.
type step func(emit func(id int32), next split.Sink) split.Sink

func newPlan(s *spec.Spec, splitSpecial bool) (*plan, error) {
	if err := checkFirstScheme(s); err != nil {
		return nil, err
	}
	normalizer, err := normalize.New(s.Normalizers)
	if err != nil {
		return nil, err
	}
	stages, err := split.Stages(s.PreTokenizers)
	if err != nil {
		return nil, err
	}
	p := &plan{normalized: map[int32]string{}}
	early, late, err := p.sortAdded(s.Added, normalizer)
	if err != nil {
		return nil, err
	}
	if mark, ok := endsByMarkingSpaces(s); ok && len(late) == 0 {
		if normalizer, err = normalize.New(s.Normalizers[:len(s.Normalizers)-1]); err != nil {
			return nil, err
		}
		stages = []split.Stage{split.Spaces(mark)}
	}
	if stages, err = p.buildModel(&s.Model, stages); err != nil {
		return nil, err
	}

	p.before = []step{added.New(early, splitSpecial).Into}
	prepare := []step{normalizing(normalizer), added.New(late, splitSpecial).Into}
	bpe, _ := p.model.(*model.BPE)
	switch last := len(stages) - 1; {
	case dropsSpacesFirst(s):
		// Raw words are cached, so that even the normalizer sees each only once.
		punctuation := s.PreTokenizers[0].Type() == "BertPreTokenizer"
		if normalizer.BySpaces && (!punctuation || normalizer.ByPunctuation) && staysInWords(late, punctuation) {
			p.after, prepare = prepare, nil
		}
		p.ends, p.after, stages = split.Coarse(punctuation).Ends, append(p.after, stepsOf(stages)...), nil
	case last >= 0 && stages[last].Scanner != nil:
		p.ends, stages = stages[last].Scanner.Ends, stages[:last]
	case bpe != nil && bpe.CanCut():
		p.ends = bpe.Ends
	}
	p.before = slices.Concat(p.before, prepare, stepsOf(stages))
	return p, nil
}

// sortAdded parts the tokens that are found in the raw text from those found once it is normalized.
func (p *plan) sortAdded(tokens []spec.AddedToken, n *normalize.Normalizer) (early, late []spec.AddedToken, err error) {
	var buffers normalize.Buffers
	owners := map[string]string{}
	for _, t := range tokens {
		if !t.Normalized {
			early = append(early, t)
			continue
		}
		form := strings.Clone(n.Apply(&buffers, t.Content))
		if form == "" {
			return nil, nil, fmt.Errorf("nothing is left of added token %q once it is normalized; remove it", t.Content)
		}
		if other, taken := owners[form]; taken {
			return nil, nil, fmt.Errorf("added tokens %q and %q are both %q once normalized; keep one", other, t.Content, form)
		}
		if owners[form] = t.Content; form != t.Content {
			p.normalized[t.ID] = form
		}
		t.Content = form
		late = append(late, t)
	}
	return early, late, nil
}

// buildModel returns the stages without the last, if the model can do its work.
func (p *plan) buildModel(m *spec.Model, stages []split.Stage) (rest []split.Stage, err error) {
	if m.Type != "BPE" {
		p.model, err = model.New(m)
		return stages, err
	}
	var reading model.Reading
	if last := len(stages) - 1; last >= 0 {
		r := model.Reading{Bytes: stages[last].ByteChars, Space: stages[last].Space}
		if r != reading && model.CanRead(m, r) {
			reading, stages = r, stages[:last]
		}
	}
	p.model, err = model.NewBPE(m, reading)
	return stages, err
}

// endsByMarkingSpaces reports whether the last thing done to a text before the model is a
// normalizer that turns each space into one character, as in SentencePiece conversions.
func endsByMarkingSpaces(s *spec.Spec) (mark string, ok bool) {
	if len(s.Normalizers) == 0 {
		return "", false
	}
	for _, c := range s.PreTokenizers {
		if !c.IsLiteral("Split", " ") || c.Bool("invert", false) {
			return "", false // a split at spaces finds none left, but anything else counts
		}
	}
	last := s.Normalizers[len(s.Normalizers)-1]
	mark = last.String("content")
	return mark, last.IsLiteral("Replace", " ") && mark != " " && utf8.RuneCountInString(mark) == 1
}

func dropsSpacesFirst(s *spec.Spec) bool {
	return len(s.PreTokenizers) > 0 && !slices.ContainsFunc(s.PreTokenizers, marksFirst) &&
		spec.Has(s.PreTokenizers[:1], "BertPreTokenizer", "WhitespaceSplit", "Whitespace")
}

// staysInWords reports whether tokens are found the same in a text's coarse words as in the whole.
func staysInWords(tokens []spec.AddedToken, punctuation bool) bool {
	borders := " \t\r\n"
	if punctuation {
		borders += "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"
	}
	return !slices.ContainsFunc(tokens, func(t spec.AddedToken) bool {
		return t.SingleWord || strings.ContainsAny(t.Content, borders)
	})
}

func marksFirst(c spec.Component) bool {
	return c.Type() == "Metaspace" && c.PrependScheme() == "first"
}

// checkFirstScheme refuses the cases where knowing which piece is first takes the reference's offsets.
func checkFirstScheme(s *spec.Spec) error {
	for i, c := range s.PreTokenizers {
		alone := i == 0 && spec.Only(s.Normalizers, "NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Prepend")
		onlyCut := len(s.Normalizers) == 0 && !spec.Has(s.PreTokenizers[:i], "ByteLevel", "Metaspace")
		if marksFirst(c) && !alone && !onlyCut {
			return errors.New(`a Metaspace with prepend_scheme "first" is not supported after components that can remove or add text`)
		}
	}
	return nil
}

func normalizing(n *normalize.Normalizer) step {
	return func(_ func(int32), next split.Sink) split.Sink {
		var buffers normalize.Buffers
		return func(text string, first bool) {
			if text = n.Apply(&buffers, text); text != "" {
				next(text, first)
			}
		}
	}
}

func stepsOf(stages []split.Stage) (steps []step) {
	for _, stage := range stages {
		steps = append(steps, func(_ func(int32), next split.Sink) split.Sink { return stage.Into(next) })
	}
	return steps
}
