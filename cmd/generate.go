package cmd

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/flow/flow/internal/chat"
	"github.com/flow/flow/internal/display"
	"github.com/flow/flow/internal/hub"
	"github.com/flow/flow/internal/pretrained"
	"github.com/flow/flow/internal/textgen"
	"github.com/flow/flow/internal/train"
)

type generateFlags struct {
	model    train.Options
	sampling train.GenerateOptions
	chat     bool
}

func (a *app) generateCommand() *cobra.Command {
	f := generateFlags{model: train.Options{Frozen: true}}
	c := a.jsonFlag(&cobra.Command{
		Use: "generate MODEL [PROMPT]", Short: "Continue a text with a model or an adapter", Args: cobra.RangeArgs(1, 2),
		Long: "Continues a text with a model or an adapter, from the hub or a folder. Without PROMPT it reads standard input.",
		RunE: func(c *cobra.Command, args []string) error {
			if !c.Flags().Changed("seed") {
				f.sampling.Seed = rand.Uint64()
			}
			if len(args) == 2 {
				return a.generate(c.Context(), &f, args[0], args[1])
			} else if term.IsTerminal(int(os.Stdin.Fd())) {
				return usageError("PROMPT is missing; give it as an argument, or on standard input")
			}
			prompt, err := io.ReadAll(os.Stdin)
			if err != nil {
				return err
			}
			return a.generate(c.Context(), &f, args[0], string(prompt))
		},
	})
	flags := c.Flags()
	flags.BoolVar(&f.chat, "chat", false, "give the prompt as a user's message, through the model's chat template")
	flags.Float64Var(&f.sampling.Temperature, "temperature", 1, "divides the logits; 0 always takes the likeliest token")
	flags.IntVar(&f.sampling.TopK, "top-k", 0, "draw only from this many of the likeliest tokens")
	flags.Float64Var(&f.sampling.TopP, "top-p", 0, "draw only from the fewest tokens whose probabilities sum to this")
	flags.IntVar(&f.sampling.MinTokens, "min-tokens", 0, "do not end before this many new tokens")
	flags.IntVar(&f.sampling.MaxTokens, "max-tokens", 128, "the most new tokens")
	flags.Uint64Var(&f.sampling.Seed, "seed", 0, "repeat the same draws (default random)")
	flags.StringVar(&f.model.Device, "device", "auto", "auto, cpu, cuda or cuda:N")
	flags.StringVar(&f.model.Precision, "precision", "auto", "auto, fp32, bf16 or fp16")
	return c
}

func (a *app) generate(ctx context.Context, f *generateFlags, name, prompt string) error {
	if err := f.sampling.Check(); err != nil {
		return usageError("%v", err)
	}
	f.model.Notice = func(text string) { a.warn("generate: %s", text) }
	model, err := pretrained.Resolve(ctx, name, pretrained.Pin{}, hub.Options{Notice: f.model.Notice})
	if err != nil {
		return err
	}
	model.Locate(&f.model)
	if _, err := train.Inspect(f.model); err != nil {
		return usageError("%v", err)
	}
	tok, err := model.Tokenizer(ctx)
	if err != nil {
		return err
	} else if tok == nil {
		return fmt.Errorf("%s has no tokenizer; copy the files of one into it", name)
	}
	var template *chat.Template
	if f.chat {
		if template, err = chat.New(tok, ""); err != nil {
			return usageError("--chat: %v", err)
		}
	}
	ids, err := textgen.Encode(tok, template, prompt)
	if err != nil {
		return err
	}
	if err := model.FetchWeights(ctx); err != nil {
		return err
	}
	trainer, err := train.New(ctx, f.model)
	if err != nil {
		return err
	}
	defer trainer.Close()

	show := func(piece string) { _, _ = io.WriteString(a.stdout, display.Plain(piece)) }
	if a.json {
		show = nil
	} else if !f.chat {
		show(prompt)
	}
	text, err := textgen.Continue(ctx, trainer, tok, ids, f.sampling, show)
	if !a.json {
		a.say("")
	}
	if err != nil || !a.json {
		return err
	}
	return a.printJSON(map[string]string{"prompt": prompt, "text": text})
}
