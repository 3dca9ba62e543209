// Package textgen continues a text with a model: it joins a tokenizer, a chat template and a trainer.
// It is shared by the sample stage and `flow generate`, and knows neither.
package textgen

import (
	"context"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/chat"
	"github.com/flow/flow/internal/train"
)

// Encode turns a prompt into ids. With a template the prompt is a user's message.
func Encode(tok *tokenizer.Tokenizer, template *chat.Template, prompt string) ([]int32, error) {
	if template != nil {
		return template.Prompt(tok.NewEncoder(), []chat.Message{{Role: "user", Content: prompt}})
	}
	// What the tokenizer would put after a text would end it.
	special := tok.Special()
	ids := tok.NewEncoder().AppendBare(slices.Clone(special.Prefix), prompt)
	if len(ids) > 0 {
		return ids, nil
	}
	for _, start := range []int32{special.BOS, special.EOS} {
		if start >= 0 {
			return []int32{start}, nil
		}
	}
	return nil, errors.New("the prompt is empty, and the tokenizer has no BOS token to start from")
}

// Continue returns the text that follows a prompt. If each is not nil, it gets that text piece by
// piece as it is made.
func Continue(ctx context.Context, t *train.Trainer, tok *tokenizer.Tokenizer, prompt []int32, opts train.GenerateOptions, each func(string)) (string, error) {
	opts.Stop, opts.Vocab = slices.Clone(t.Facts().EOS), tok.Size()
	if eos := tok.Special().EOS; eos >= 0 {
		opts.Stop = append(opts.Stop, eos)
	}
	// Tokens are decoded after the prompt, because some tokenizers drop a text's first space.
	ids, before := slices.Clone(prompt), tok.Decode(prompt, true)
	text, shown := "", 0
	show := func(upTo string) {
		if each != nil && len(upTo) > shown {
			each(upTo[shown:])
			shown = len(upTo)
		}
	}
	err := t.Generate(ctx, prompt, opts, func(id int32) {
		ids = append(ids, id)
		text = strings.TrimPrefix(tok.Decode(ids, true), before)
		// A character that is split over tokens waits for its last byte.
		show(strings.TrimRight(text, string(utf8.RuneError)))
	})
	show(text)
	return text, err
}
