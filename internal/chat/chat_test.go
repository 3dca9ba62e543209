package chat

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/flow/flow/formats/tokenizer"
)

func load(t *testing.T, name string) *tokenizer.Tokenizer {
	t.Helper()
	tok, err := tokenizer.Load("../../formats/tokenizer/testdata/" + name)
	must(t, err)
	return tok
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// turns makes a chat in which the user and the assistant take turns.
func turns(contents ...string) (messages []Message) {
	for i, content := range contents {
		messages = append(messages, Message{[]string{"user", "assistant"}[i%2], content})
	}
	return messages
}

// marked spells ids, with «» around each run of targets.
func marked(tok *tokenizer.Tokenizer, ids []int32, mask []bool) string {
	var out strings.Builder
	shown := ""
	for i := range ids {
		if i == len(ids)-1 || mask[i] != mask[i+1] {
			text := tok.Decode(ids[:i+1], false)
			if mask[i] {
				out.WriteString("«" + text[len(shown):] + "»")
			} else {
				out.WriteString(text[len(shown):])
			}
			shown = text
		}
	}
	return out.String()
}

const (
	withBOS = "{{ bos_token }}{% for m in messages %}{{ m.role }}:\n{{ m.content | trim }}{{ eos_token }}{% endfor %}" +
		"{% if add_generation_prompt %}assistant:\n{% endif %}"
	// reasoning keeps the thoughts of only the last answer, and writes empty ones if it has none.
	reasoning = `{% for m in messages %}{{ m.role + ':\n' }}{% set parts = m.content.split('</think>') %}
{% if loop.last and m.role == 'assistant' %}{{ parts[0] if parts | length > 1 else '<think>' }}</think>{% endif %}
{{ parts[-1] }}<|im_end|>
{% endfor %}{{ 'assistant:\n' if add_generation_prompt }}`
)

func TestAnswersAreMarked(t *testing.T) {
	const user, assistant, end = "<|im_start|>user\n", "<|im_start|>assistant\n", "<|im_end|>"
	for _, c := range []struct {
		name, tokenizer, template string
		messages                  []Message
		want                      string
	}{
		{
			"each answer and its stop token", "chatml", "", append([]Message{{"system", "s"}}, turns("a", "猫b", "c", "d猫", "e")...),
			"<|im_start|>system\ns" + end + "\n" + user + "a" + end + "\n" + assistant + "«猫b" + end + "»\n" +
				user + "c" + end + "\n" + assistant + "«d猫" + end + "»\n" + user + "e" + end + "\n",
		},
		{
			"an answer that repeats the question and the role", "chatml", "", turns("assistant", "assistant"),
			user + "assistant" + end + "\n" + assistant + "«assistant" + end + "»\n",
		},
		{"an empty answer", "chatml", "", turns("a", ""), user + "a" + end + "\n" + assistant + "«" + end + "»\n"},
		{"an answer first", "chatml", "", []Message{{"assistant", "a"}}, assistant + "«a" + end + "»\n"},
		{
			"an answer with our mark", "chatml", "", turns("a", "\ufdd0b\ufdd0"),
			user + "a" + end + "\n" + assistant + "«\ufdd0b\ufdd0" + end + "»\n",
		},
		{
			"one BOS, and a trimmed answer", "llama3", withBOS, turns("a", " b \n"),
			"<|begin_of_text|>user:\na<|eot_id|>assistant:\n«b<|eot_id|>»",
		},
		{
			"a space joined to the answer, and one before the stop token", "llama2",
			"{% for m in messages %}{{ bos_token + 'Q ' + m.content if m.role == 'user' else ' ' + m.content + ' ' + eos_token }}{% endfor %}",
			turns("a", "the", "b", "the"), "<s>Q a« the </s>»<s>Q b« the </s>»",
		},
		{
			"no stop token to mark", "llama3", "{% for m in messages %}{{ bos_token }}{{ m.role }}\n{{ m.content }}\n{% endfor %}",
			turns("a", "b", "c"), "<|begin_of_text|>user\na\n<|begin_of_text|>assistant\n«b»\n<|begin_of_text|>user\nc\n",
		},
		{
			"earlier turns are rewritten", "qwen", reasoning, turns("a", "<think>x</think>b", "c", "<think>y</think>d"),
			"user:\na" + end + "\nassistant:\n«b" + end + "»\nuser:\nc" + end + "\nassistant:\n«<think>y</think>d" + end + "»\n",
		},
		{
			"what the template adds after the prompt", "qwen", reasoning, turns("a", "b"),
			"user:\na" + end + "\nassistant:\n«<think></think>b" + end + "»\n",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			tok := load(t, c.tokenizer)
			template, err := New(tok, c.template)
			must(t, err)
			// Several at once, for the race detector.
			var group sync.WaitGroup
			for range 3 {
				group.Go(func() {
					ids, mask, err := template.Encode(tok.NewEncoder(), c.messages)
					if got := marked(tok, ids, mask); got != c.want {
						t.Errorf("\n got %q, %v\nwant %q", got, err, c.want)
					}
				})
			}
			group.Wait()
		})
	}
}

func TestPromptOpensTheAnswer(t *testing.T) {
	tok := load(t, "llama3")
	template, err := New(tok, withBOS)
	must(t, err)
	ids, err := template.Prompt(tok.NewEncoder(), turns("a"))
	if got, want := tok.Decode(ids, false), "<|begin_of_text|>user:\na<|eot_id|>assistant:\n"; got != want {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
}

func TestRefusedChats(t *testing.T) {
	tok := load(t, "llama3")
	for _, c := range []struct {
		template string
		messages []Message
		want     string
	}{
		{"", turns("a", "b"), "has no chat template"},
		{"a\n{% if %}", turns("a", "b"), "cannot read the chat template"},
		{"{{ raise_exception('Roles must alternate') }}", turns("a", "b"), "the chat template says: Roles must alternate"},
		{"\n{{ messages[5].role }}", turns("a", "b"), "fails at line 2"},
		{"{{ messages[0].content }}", turns("a", "b"), "leaves out message 2"},
		{withBOS, turns("a"), "no answer"},
		{withBOS, nil, "has 0 messages"},
		{withBOS, slices.Repeat(turns("a", "b"), maxMessages), "1 to 2000"},
	} {
		template, err := New(tok, c.template)
		if err == nil {
			_, _, err = template.Encode(tok.NewEncoder(), c.messages)
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.template, err, c.want)
		}
	}
}

func TestCompletion(t *testing.T) {
	for _, c := range []struct{ tokenizer, prompt, completion, want string }{
		{"chatml", "a\n", "b", "a\n«b<|endoftext|>»"},
		{"chatml", "a ", "the", "a« the<|endoftext|>»"},
		{"chatml", "a", "", "a«<|endoftext|>»"},
		{"chatml", "a<|endoftext|>", "", "a<|endoftext|>«<|endoftext|>»"},
		{"chatml", "a:", "b\n", "a:«b\n<|endoftext|>»"},
		{"llama3", "", "b", "<|begin_of_text|>«b<|eot_id|>»"},
		{"llama3", "", "<|begin_of_text|>b", "<|begin_of_text|>«b<|eot_id|>»"},
		{"llama3", "<|begin_of_text|>a:", "b<|eot_id|>", "<|begin_of_text|>a:«b<|eot_id|>»"},
		{"llama3", "a:", "b<|eot_id|>\n", "<|begin_of_text|>a:«b<|eot_id|>»"},
		{"opt", "a:", "b", "</s>a:«b</s>»"},
		{"roberta", "a:", "b", "<s>a:«b</s>»"},
	} {
		tok := load(t, c.tokenizer)
		ids, mask, err := Completion(tok, tok.NewEncoder(), c.prompt, c.completion)
		if got := marked(tok, ids, mask); got != c.want {
			t.Errorf("%v: got %q, %v", c, got, err)
		}
	}
}
