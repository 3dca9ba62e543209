package stages

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/chat"
	"github.com/flow/flow/pipeline"
)

var tokenizeKind = pipeline.Define("tokenize", tokenize{OnError: "fail"}).WithRevision(1).
	WithHelp("Turns text into the ids that transformers' tokenizer(text) gives. In chats and prompts it marks the answers as the targets.")

type tokenize struct {
	In           pipeline.In[Docs]
	Out          pipeline.Out[Docs]
	Tokenizer    string `yaml:"tokenizer" flow:"nokey" help:"A hub name, a folder or a tokenizer.json. By default the step's model."`
	AddTokens    any    `yaml:"add_tokens" flow:"nokey" help:"New tokens: a list, or a file with one on each line, a JSON list or a pickled list."`
	ChatTemplate string `yaml:"chat_template" flow:"nokey" help:"A Jinja chat template, or a file with one, to use instead of the tokenizer's."`
	OnError      string `yaml:"on_error" enum:"fail,skip" help:"What happens to a chat that the template refuses. skip keeps it in the run folder."`

	content  Content
	tok      *tokenizer.Tokenizer
	template *chat.Template
	pairer   *tokenizer.Pairer
}

func (s *tokenize) Check(c *pipeline.Check) { s.Tokenizer = tokenizerName(c, s.Tokenizer) }

func (s *tokenize) Plan(ctx context.Context, p *pipeline.Plan) error {
	p.PerItem()
	info := InfoOf(s.In)
	if s.content = info.Content; s.content == Tokens {
		return p.Errorf("in", "%s gives tokens already; remove this stage", s.In.From())
	}
	for _, key := range []string{"chat_template", "on_error"} {
		if p.Given(key) && s.content != Messages {
			return p.Errorf(key, "has no effect, because %s gives no chats; set parse.messages, or remove the key", s.In.From())
		}
	}
	add, err := readList(s.AddTokens, "token")
	if err != nil {
		return p.Errorf("add_tokens", "%v", err)
	}
	if s.tok, err = loadTokenizer(ctx, p, s.Tokenizer, add); err != nil {
		return err
	}
	if s.content == Messages {
		if info.ChatTemplate, err = readTemplate(s.ChatTemplate); err == nil {
			s.template, err = chat.New(s.tok, info.ChatTemplate)
		}
		if err != nil {
			return p.Errorf("chat_template", "%v", err)
		}
		p.Key("chat template", fmt.Sprintf("%016x", textHash(chatTemplate(s.tok, info))))
	}
	if s.content == Pairs {
		if s.pairer, err = s.tok.Pairer(info.PairLength); err != nil {
			return p.Errorf("in", "%v; raise pair.length", err)
		}
	}
	info.Content, info.Hashed = Tokens, true
	info.Masked, info.Ended = s.content == Prompts || s.content == Messages, s.content == Messages || s.content == Pairs
	info.Tokenizer, info.AddedTokens, info.rows, info.tokens = s.tok, s.tok.Added(), 0, 0
	s.Out.SetInfo(info)
	return nil
}

func chatTemplate(tok *tokenizer.Tokenizer, info Info) string {
	if info.ChatTemplate != "" {
		return info.ChatTemplate
	}
	return tok.ChatTemplate()
}

// readTemplate takes anything with Jinja's markup for the template itself.
func readTemplate(value string) (string, error) {
	if value == "" || strings.Contains(value, "{{") || strings.Contains(value, "{%") {
		return value, nil
	}
	text, err := os.ReadFile(value)
	return strings.TrimPrefix(string(text), "\ufeff"), err
}

// tokenized is a chunk of results with the documents that were refused, kept so that they are
// reported in order.
type tokenized struct {
	docs    Docs
	refused []Doc
	reasons []error
}

func (s *tokenize) Run(ctx context.Context, env *pipeline.Env) error {
	newWorker := func() func(Docs) (tokenized, error) { return s.newWorker(env) }
	return pipeline.Ordered(ctx, env, s.In.Each, newWorker, func(ctx context.Context, t tokenized) error {
		for i, d := range t.refused {
			if s.OnError == "fail" {
				return fmt.Errorf("%sis refused: %w; fix it, or set %s.on_error to skip", d.place(), t.reasons[i], env.Name())
			}
			if err := env.Reject(fmt.Sprintf("%s line %d", d.File, d.Line), t.reasons[i].Error(), []byte(d.Text)); err != nil {
				return err
			}
		}
		return s.Out.Send(ctx, t.docs)
	})
}

func (s *tokenize) newWorker(env *pipeline.Env) func(Docs) (tokenized, error) {
	enc := s.tok.NewEncoder()
	var ids, first, second []int32
	var ends []int
	return func(in Docs) (tokenized, error) {
		out := tokenized{docs: Docs{in.Part, make([]Doc, 0, len(in.Items))}}
		ids, ends = ids[:0], ends[:0]
		for _, d := range in.Items {
			if s.content == Text {
				ids = enc.Append(ids, d.Text)
			} else if s.content == Pairs {
				first, second = enc.AppendBare(first[:0], d.Text[:d.Prompt]), enc.AppendBare(second[:0], d.Text[d.Prompt:])
				var both []int32
				both, d.Segments = s.pairer.Join(first, second)
				if lost := len(first) + len(second) - s.pairer.Room(); lost > 0 {
					env.Count("truncated", 1)
					env.Count("tokens_lost", lost)
				}
				ids = append(ids, both...)
			} else if turn, mask, err := s.encodeAnswers(enc, d); err != nil {
				out.refused, out.reasons = append(out.refused, d), append(out.reasons, err)
				continue
			} else {
				ids, d.Mask = append(ids, turn...), mask
			}
			d.Text, d.Prompt, d.TextHash = "", 0, textHash(d.Text)
			out.docs.Items, ends = append(out.docs.Items, d), append(ends, len(ids))
		}
		// One allocation of the exact size serves the whole chunk.
		all, start := slices.Clone(ids), 0
		for i, end := range ends {
			out.docs.Items[i].IDs, start = all[start:end:end], end
		}
		if cap(ids) > 4*chunkBytes {
			ids = nil
		}
		return out, nil
	}
}

func (s *tokenize) encodeAnswers(enc *tokenizer.Encoder, d Doc) ([]int32, []bool, error) {
	if s.content == Prompts {
		return chat.Completion(s.tok, enc, d.Text[:d.Prompt], d.Text[d.Prompt:])
	}
	var messages []chat.Message
	if err := json.Unmarshal([]byte(d.Text), &messages); err != nil {
		return nil, nil, err
	}
	return s.template.Encode(enc, messages)
}
