// Package chat turns chats and prompts into ids, and marks the answers among them. It runs a
// model's Jinja chat template as transformers' apply_chat_template does.
package chat

import (
	"errors"

	"github.com/nikolalohinski/gonja/v2"
	"github.com/nikolalohinski/gonja/v2/exec"

	"github.com/flow/flow/formats/tokenizer"
)

// Message is one turn of a chat.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// Template is a parsed chat template. It is safe for concurrent use.
type Template struct {
	tok    *tokenizer.Tokenizer
	parsed *exec.Template
}

// New parses a template, or the tokenizer's own if source is empty.
func New(tok *tokenizer.Tokenizer, source string) (*Template, error) {
	if source == "" {
		source = tok.ChatTemplate()
	}
	if source == "" {
		return nil, errors.New("the tokenizer has no chat template; use the model's instruct version, or give a template")
	}
	parsed, err := gonja.FromString(source)
	return &Template{tok, parsed}, err
}

// Render returns the text of a chat. With prompt it ends by opening the assistant's turn.
func (t *Template) Render(messages []Message, prompt bool) (string, error) {
	list := make([]any, len(messages))
	for i, m := range messages {
		list[i] = map[string]any{"role": m.Role, "content": m.Content}
	}
	values := map[string]any{"messages": list, "add_generation_prompt": prompt}
	for name, token := range t.tok.NamedTokens() {
		values[name] = token
	}
	return t.parsed.ExecuteToString(exec.NewContext(values))
}
