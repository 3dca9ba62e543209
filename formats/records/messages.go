package records

import (
	"errors"
	"fmt"
	"strings"

	"github.com/flow/flow/formats/records/internal/jsonscan"
)

// roles maps OpenAI's and ShareGPT's roles to those that chat templates know.
var roles = map[string]string{
	"system": "system", "developer": "system",
	"user": "user", "human": "user",
	"assistant": "assistant", "gpt": "assistant", "chatgpt": "assistant", "bard": "assistant", "bing": "assistant", "model": "assistant", "bot": "assistant",
	"tool": "tool", "observation": "tool",
}

// The slots of a message. Each name of the second kind is ShareGPT's.
const (
	roleSlot = iota
	fromSlot
	contentSlot
	valueSlot
	toolCallsSlot
	functionCallSlot
	reasoningSlot
	weightSlot
	messageSlots
)

var (
	messageFields = fieldsNamed("role", "from", "content", "value", "tool_calls", "function_call", "reasoning_content", "weight")
	partFields    = fieldsNamed("text")
)

func fieldsNamed(names ...string) *jsonscan.Fields {
	f := new(jsonscan.Fields)
	for slot, name := range names {
		f.Add(slot, name)
	}
	return f
}

// messages writes the conversation as a JSON list. Each message is followed by a comma, of which the
// last becomes the closing bracket.
func (d *decoder) messages(r *Record) (err error) {
	out := append(d.scratch[:0], '[')
	if len(d.system) > 1 || len(d.system) == 1 && d.slots[d.system[0].slot].Kind != jsonscan.Null {
		if out, err = d.appendTurn(out, "system", d.system, r); err != nil {
			return err
		}
	}
	if !d.spec.Chat {
		out, err = d.appendMessages(out, 0, r)
	} else if out, err = d.appendTurn(out, "user", d.text, r); err == nil {
		out, err = d.appendTurn(out, "assistant", d.answer, r)
	}
	if err != nil {
		return err
	}
	out[len(out)-1] = ']'
	r.Text, d.scratch = frozen(d.scanner.Copy(out)), out
	return nil
}

// appendTurn appends a text as a role's message, or else the messages that its only field lists.
func (d *decoder) appendTurn(out []byte, role string, t template, r *Record) ([]byte, error) {
	if len(t) == 1 && d.slots[t[0].slot].Kind == jsonscan.List {
		return d.appendMessages(out, t[0].slot, r)
	}
	text, err := d.render(nil, t)
	if err != nil || role == "system" && len(text) == 0 {
		return out, err
	}
	return append(jsonscan.AppendEscaped(startMessage(out, role), text), messageEnd...), nil
}

func startMessage(out []byte, role string) []byte {
	return append(append(append(out, `{"role":"`...), role...), `","content":"`...)
}

const messageEnd = `"},`

func (d *decoder) appendMessages(out []byte, slot int, r *Record) ([]byte, error) {
	list, err := d.list(slot, "messages")
	if err != nil {
		return nil, err
	}
	n := 0
	for _, message := range jsonscan.Each(list) {
		n++
		if out, err = d.appendMessage(out, message, r); err != nil {
			return nil, fmt.Errorf("message %d of %q %w", n, d.fields[slot].name, err)
		}
	}
	if n == 0 {
		return nil, fmt.Errorf("field %q holds no messages", d.fields[slot].name)
	}
	return out, nil
}

func (d *decoder) appendMessage(out, message []byte, r *Record) ([]byte, error) {
	var v [messageSlots]jsonscan.Value
	if err := d.scanner.Extract(message, messageFields, v[:]); err != nil {
		return nil, err
	}
	name, content := either(v[roleSlot], v[fromSlot]), either(v[contentSlot], v[valueSlot])
	role := roles[strings.ToLower(string(name.Text))]
	weight, weighted := wholeNumber(string(v[weightSlot].Text))
	// Dropping a tool call or a weight would quietly teach the model something else.
	switch {
	case name.Kind != jsonscan.String:
		return nil, fmt.Errorf(`has neither "role" nor "from" (it is %.60s)`, message)
	case role == "":
		return nil, fmt.Errorf("has the unknown role %.40q; use system, user, assistant or tool", name.Text)
	case isFilled(v[toolCallsSlot]) || isFilled(v[functionCallSlot]):
		return nil, errors.New(`has a tool call, which flow does not render; write it into "content"`)
	case isFilled(v[reasoningSlot]):
		return nil, errors.New(`has "reasoning_content", which flow does not render; write it into "content", as the model's template would`)
	case weighted && weight == 0 && role == "assistant":
		return nil, errors.New(`has "weight": 0, but flow trains on every answer; remove the key or the conversation`)
	}
	out = startMessage(out, role)
	switch content.Kind {
	case jsonscan.String:
		out = jsonscan.AppendEscaped(out, content.Text)
		r.Repairs += content.Repairs
	case jsonscan.List:
		for _, part := range jsonscan.Each(content.Text) {
			var text [1]jsonscan.Value
			if d.scanner.Extract(part, partFields, text[:]) != nil || text[0].Kind != jsonscan.String {
				return nil, fmt.Errorf("has a part that is not text (%.60s)", part)
			}
			out = jsonscan.AppendEscaped(out, text[0].Text)
			r.Repairs += text[0].Repairs
		}
	default:
		return nil, fmt.Errorf(`has no text in "content" or "value" (it is %.60s)`, message)
	}
	return append(out, messageEnd...), nil
}

func either(a, b jsonscan.Value) jsonscan.Value {
	if a.Kind == jsonscan.Missing || a.Kind == jsonscan.Null {
		return b
	}
	return a
}

// isFilled is false for the nulls and empty lists with which a table pads the other messages.
func isFilled(v jsonscan.Value) bool {
	if v.Kind == jsonscan.String {
		return len(v.Text) > 0
	}
	for range jsonscan.Each(v.Text) {
		return true
	}
	return false
}
