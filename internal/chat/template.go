// Package chat turns chats and prompts into ids, and marks the answers among them. It runs a
// model's Jinja chat template as transformers' apply_chat_template does.
package chat

import (
	"errors"
	"fmt"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/chat/jinja"
)

// maxMessages bounds the time for a chat, which is rendered again for each answer.
const maxMessages = 2000

// messageBytes is what a message counts for, beside its text, in the work that a template may do.
const messageBytes = 1024

// Message is one turn of a chat.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// Template is a parsed chat template. It is safe for concurrent use.
type Template struct {
	tok     *tokenizer.Tokenizer
	special tokenizer.Special
	named   map[string]string
	parsed  *jinja.Template
}

// New parses a template, or the tokenizer's own if source is empty.
func New(tok *tokenizer.Tokenizer, source string) (*Template, error) {
	if source == "" {
		source = tok.ChatTemplate()
	}
	if source == "" {
		return nil, errors.New("the tokenizer has no chat template; use the model's instruct version, or give a template")
	}
	parsed, err := jinja.Parse(source)
	if err != nil {
		return nil, fmt.Errorf("cannot read the chat template: %w", err)
	}
	return &Template{tok, tok.Special(), tok.NamedTokens(), parsed}, nil
}

// Render returns the text of a chat. With prompt it ends by opening the assistant's turn.
func (t *Template) Render(messages []Message, prompt bool) (string, error) {
	if len(messages) == 0 || len(messages) > maxMessages {
		return "", fmt.Errorf("the chat has %d messages; it must have 1 to %d", len(messages), maxMessages)
	}
	list, size := make([]any, len(messages)), 0
	for i, m := range messages {
		d := &jinja.Dict{}
		d.Set("role", m.Role)
		d.Set("content", m.Content)
		list[i], size = d, size+messageBytes+len(m.Role)+len(m.Content)
	}
	variables := &jinja.Dict{}
	variables.Set("messages", list)
	variables.Set("add_generation_prompt", prompt)
	variables.Set("tools", nil)
	variables.Set("documents", nil)
	for name, token := range t.named {
		variables.Set(name, token)
	}
	text, err := t.parsed.Render(variables, size)
	if errors.As(err, new(jinja.Raised)) {
		return "", fmt.Errorf("the chat template says: %w", err)
	} else if err != nil {
		return "", fmt.Errorf("the chat template fails at %w", err)
	}
	return text, nil
}
