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
	weightSlot
	messageSlots
)

var (
	messageFields = fieldsNamed("role", "from", "content", "value", "tool_calls", "function_call", "weight")
	partFields    = fieldsNamed("text")
)

func fieldsNamed(names ...string) *jsonscan.Fields {
	f := new(jsonscan.Fields)
	for slot, name := range names {
		f.Add(slot, name)
	}
	return f
}

func (d *decoder) messages(r *Record) error {
	list, err := d.list("messages")
	if err != nil {
		return err
	}
	out, n := append(d.scratch[:0], '['), 0
	for _, message := range jsonscan.Each(list) {
		if n++; n > 1 {
			out = append(out, ',')
		}
		if out, err = d.appendMessage(out, message, r); err != nil {
			return fmt.Errorf("message %d of %q %w", n, d.fields[0].name, err)
		}
	}
	if n == 0 {
		return fmt.Errorf("field %q holds no messages", d.fields[0].name)
	}
	d.scratch = append(out, ']')
	r.Text = frozen(d.scanner.Copy(d.scratch))
	return nil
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
	case weighted && weight == 0 && role == "assistant":
		return nil, errors.New(`has "weight": 0, but flow trains on every answer; remove the key or the conversation`)
	}
	out = append(append(append(out, `{"role":"`...), role...), `","content":"`...)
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
	return append(out, `"}`...), nil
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
