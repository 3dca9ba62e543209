package stages

import (
	"context"
	"slices"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/keyed"
	"github.com/flow/flow/pipeline"
)

var maskKind = pipeline.Define("mask", mask{Rate: 0.15, Hide: 0.8, Random: 0.1}).WithRevision(1).Serial().
	WithHelp("Chooses the tokens that an encoder must predict, anew each epoch. Special tokens are never chosen or put in.")

type mask struct {
	In        pipeline.In[Batches]
	Out       pipeline.Out[Batches]
	Rate      float64 `yaml:"rate" min:"1e-9" max:"1" help:"The share of tokens chosen."`
	Hide      float64 `yaml:"hide" min:"0" max:"1" help:"The share of the chosen tokens that become the mask token."`
	Random    float64 `yaml:"random" min:"0" max:"1" help:"The share that become a random token. The rest stay as they are."`
	WholeWord bool    `yaml:"whole_word" help:"Chooses all the tokens of a word, or none."`

	seed   uint64
	tok    *tokenizer.Tokenizer
	hidden int32
	// special says of each id whether it is, and ordinary has those that are not.
	special  []bool
	ordinary []int32
}

func (s *mask) Check(c *pipeline.Check) {
	if s.Hide+s.Random > 1+1e-9 {
		c.Errorf("", "hide (%v) and random (%v) add up to more than 1; lower one", s.Hide, s.Random)
	}
}

func (s *mask) Plan(_ context.Context, p *pipeline.Plan) error {
	info := InfoOf(s.In)
	s.seed, s.tok, s.hidden = uint64(p.Seed()), info.Tokenizer, info.Tokenizer.Special().MASK
	switch {
	case info.Labelled:
		return p.Errorf("in", "the rows of %s are masked already; remove this stage", s.In.From())
	case info.Masked:
		return p.Errorf("in", "%s gives chats or prompts, which are for decoders; remove this stage", s.In.From())
	case s.hidden < 0:
		return p.Errorf("", "the tokenizer has no mask token; mask is for encoders such as BERT and RoBERTa")
	}
	for id := range int32(s.tok.Size()) {
		if s.special = append(s.special, s.tok.IsSpecial(id)); !s.special[id] && s.tok.Token(id) != "" {
			s.ordinary = append(s.ordinary, id)
		}
	}
	info.Labelled = true
	s.Out.SetInfo(info)
	return nil
}

func (s *mask) Run(ctx context.Context, _ *pipeline.Env) error {
	b, err := s.In.Recv(ctx)
	if err != nil {
		return err
	}
	return s.Out.Send(ctx, b.mapRows(s.apply))
}

// apply is a pure function of the seed and the row's place, so the batch size and a resume change no mask.
func (s *mask) apply(row Row, epoch, index int) Row {
	key, ids := keyed.Hash(s.seed, uint64(epoch), uint64(index)), row.IDs
	var starts []bool
	if s.WholeWord {
		starts = s.tok.AppendWordStarts(nil, ids)
	}
	row.IDs, row.Labels = slices.Clone(ids), slices.Repeat([]int32{NoLabel}, len(ids))
	start := 0
	for _, length := range row.Lengths {
		chosen, inWord := false, false
		for i := start; i < start+int(length); i++ {
			if s.special[ids[i]] {
				inWord = false
				continue
			}
			if !inWord || !s.WholeWord || starts[i] {
				chosen, inWord = keyed.Unit(keyed.Hash(key, uint64(i), 0)) < s.Rate, true
			}
			if !chosen {
				continue
			}
			row.Labels[i] = ids[i]
			if x := keyed.Unit(keyed.Hash(key, uint64(i), 1)); x < s.Hide {
				row.IDs[i] = s.hidden
			} else if x < s.Hide+s.Random {
				row.IDs[i] = s.ordinary[keyed.Hash(key, uint64(i), 2)%uint64(len(s.ordinary))]
			}
		}
		start += int(length)
	}
	return row
}
