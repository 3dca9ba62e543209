package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/flow/flow/formats/tokenizer"
)

// Prompt returns the ids of a chat followed by the opening of the assistant's turn.
func (t *Template) Prompt(enc *tokenizer.Encoder, messages []Message) ([]int32, error) {
	text, err := t.Render(messages, true)
	if err != nil {
		return nil, err
	}
	if text == "" {
		return nil, errors.New("the chat template writes nothing for this chat")
	}
	return enc.AppendBare(nil, text), nil
}

// Encode returns the ids of a chat, and a mask that is true on the assistant's answers, each with
// the token that ends it.
func (t *Template) Encode(enc *tokenizer.Encoder, messages []Message) (ids []int32, mask []bool, err error) {
	text, err := t.Render(messages, false)
	if err != nil {
		return nil, nil, err
	}
	ids = enc.AppendBare(nil, text)
	mask = make([]bool, len(ids))
	var before []int32
	for i, m := range messages {
		if m.Role != "assistant" {
			continue
		}
		start, end, err := t.locate(text, messages, i)
		if err != nil {
			return nil, nil, err
		}
		// A token that lies across a border counts as part of the answer.
		before = enc.AppendBare(before[:0], text[:start])
		from := sharedStart(ids, before)
		before = enc.AppendBare(before[:0], text[:end])
		to := sharedStart(ids, before)
		if to < len(before) {
			to = min(to+1, len(ids))
		}
		for end := t.afterStop(ids, to); from < end; from++ {
			mask[from] = true
		}
	}
	if !slices.Contains(mask, true) {
		return nil, nil, errors.New("the chat has no answer by the assistant to learn from")
	}
	return ids, mask, nil
}

// locate finds answer i in the chat's text. Templates trim answers and rewrite earlier turns, so
// neither a search nor a shorter chat finds it; what changes along with the answer does.
func (t *Template) locate(text string, messages []Message, i int) (start, end int, err error) {
	start, tail := len(text), len(text)
	changed := slices.Clone(messages)
	// The marks are noncharacters. The second is needed only if the text holds the first.
	for _, mark := range []string{"\ufdd0", "\U0001fffe"} {
		changed[i].Content = mark
		other, err := t.Render(changed, false)
		if err != nil {
			return 0, 0, err
		}
		if !strings.Contains(other, mark) {
			return 0, 0, fmt.Errorf("the chat template leaves out message %d, an answer", i+1)
		}
		start, tail = min(start, sharedHead(text, other)), min(tail, sharedTail(text, other))
		if !strings.Contains(text, mark) {
			break
		}
	}
	end = max(start, len(text)-tail)
	// A model writes all that follows the prompt, such as an empty block of reasoning.
	if prompt, err := t.Render(messages[:i], true); err == nil && len(prompt) < start && strings.HasPrefix(text, prompt) {
		if plain, err := t.Render(messages[:i], false); err == nil && plain != prompt {
			start = len(prompt)
		}
	}
	return start, end, nil
}

// afterStop moves a position past the token that ends a turn, if only white space lies before it.
func (t *Template) afterStop(ids []int32, at int) int {
	for i := at; i < len(ids); i++ {
		switch id := ids[i]; {
		case id == t.special.EOS:
			return i + 1
		case strings.TrimSpace(t.tok.Decode(ids[i:i+1], false)) == "":
		case t.tok.IsAdded(id) && id != t.special.BOS:
			return i + 1
		default:
			return at
		}
	}
	return at
}

// Completion returns the ids of a prompt and its completion as one text that ends with one stop
// token, and a mask that is true from the completion on.
func Completion(tok *tokenizer.Tokenizer, enc *tokenizer.Encoder, prompt, completion string) (ids []int32, mask []bool, err error) {
	special := tok.Special()
	stop := special.Suffix
	if len(stop) == 0 {
		if special.EOS < 0 {
			return nil, nil, errors.New("the tokenizer has no EOS token to end a completion with; name an eos_token in its tokenizer_config.json")
		}
		stop = []int32{special.EOS}
	}
	ids = enc.AppendBare(nil, prompt+completion)
	from := sharedStart(ids, enc.AppendBare(nil, prompt))
	if sharedStart(ids, special.Prefix) < len(special.Prefix) {
		ids, from = slices.Insert(ids, 0, special.Prefix...), from+len(special.Prefix)
	}
	// Formatted data often has a line break after its stop token.
	end := len(ids)
	for end > from && ids[end-1] != stop[len(stop)-1] && strings.TrimSpace(tok.Decode(ids[end-1:end], false)) == "" {
		end--
	}
	if end-from >= len(stop) && slices.Equal(ids[end-len(stop):end], stop) {
		ids = ids[:end]
	} else {
		ids = append(ids, stop...)
	}
	mask = make([]bool, len(ids))
	for i := max(from, min(len(special.Prefix), len(ids)-1)); i < len(ids); i++ {
		mask[i] = true
	}
	return ids, mask, nil
}

func sharedStart(a, b []int32) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// sharedHead returns the bytes in the whole characters that start both texts.
func sharedHead(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	for n > 0 && n < len(a) && a[n]&0xc0 == 0x80 {
		n--
	}
	return n
}

// sharedTail returns the bytes in the whole characters that end both texts.
func sharedTail(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	for n > 0 && a[len(a)-n]&0xc0 == 0x80 {
		n--
	}
	return n
}
