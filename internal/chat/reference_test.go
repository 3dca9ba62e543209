//go:build reference

package chat

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/chat/published"
)

// families has each real template's targets for the answers "One." and "Two.".
var families = []struct{ name, targets string }{
	{"smollm2", "«One.<|im_end|>»«Two.<|im_end|>»"},
	{"llama3", "«One.<|eot_id|>»«Two.<|eot_id|>»"},
	{"llama3_1", "«One.<|eot_id|>»«Two.<|eot_id|>»"},
	{"qwen2_5", "«One.<|im_end|>»«Two.<|im_end|>»"},
	{"qwen3", "«One.<|im_end|>»«<think>\n\n</think>\n\nTwo.<|im_end|>»"},
	{"gemma3", "«One.<end_of_turn>»«Two.<end_of_turn>»"},
}

// randomChats mostly take turns, and sometimes break the rules of a template.
func randomChats(n int) (chats [][]Message) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{
		"Hello", " there", "\n", "\n\n", " ", "\t", "\u00a0", "\x1c", "猫", "привет", "{{ x }}", `"\`, "assistant",
		"<think>", "</think>", "<tool_response>", "</tool_response>",
	}
	for range n {
		chat := turns(make([]string, 1+random.IntN(6))...)
		if random.IntN(2) == 0 {
			chat = slices.Insert(chat, 0, Message{Role: "system"})
		}
		for i := range chat {
			if random.IntN(15) == 0 {
				chat[i].Role = []string{"user", "assistant", "system", "tool"}[random.IntN(4)]
			}
			for range random.IntN(6) {
				chat[i].Content += pieces[random.IntN(len(pieces))]
			}
		}
		chats = append(chats, chat)
	}
	return chats
}

func TestPublishedTemplates(t *testing.T) {
	chats, folders := randomChats(300), []string{}
	for _, family := range families {
		folders = append(folders, published.Folder(t, family.name, tokenizer.Files))
	}
	request, err := json.Marshal(map[string]any{"folders": folders, "chats": chats})
	must(t, err)
	python := published.Python(t, "testdata/reference.py")
	python.Stdin = bytes.NewReader(request)
	out, err := python.Output()
	must(t, err)
	var answers [][][2][]int32
	must(t, json.Unmarshal(out, &answers))

	for i, family := range families {
		t.Run(family.name, func(t *testing.T) {
			tok, err := tokenizer.Load(folders[i])
			must(t, err)
			template, err := New(tok, "")
			must(t, err)
			enc := tok.NewEncoder()
			for j, chat := range chats {
				want := answers[i][j]
				if !slices.ContainsFunc(chat, func(m Message) bool { return m.Role == "assistant" }) {
					want[0] = nil
				}
				if ids, _, err := template.Encode(enc, chat); !slices.Equal(ids, want[0]) {
					t.Fatalf("%q\n got %q, %v\nwant %q", chat, tok.Decode(ids, false), err, tok.Decode(want[0], false))
				}
				if ids, err := template.Prompt(enc, chat); !slices.Equal(ids, want[1]) {
					t.Fatalf("prompt %q\n got %q, %v\nwant %q", chat, tok.Decode(ids, false), err, tok.Decode(want[1], false))
				}
			}
			ids, mask, err := template.Encode(enc, turns("One.", "One.", "Two.", "Two."))
			must(t, err)
			text := marked(tok, ids, mask)
			if got := strings.Join(regexp.MustCompile(`«[^»]*»`).FindAllString(text, -1), ""); got != family.targets {
				t.Errorf("got %q, want the targets %q", text, family.targets)
			}
		})
	}
}
