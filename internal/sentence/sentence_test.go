package sentence

import (
	"slices"
	"testing"
)

func TestSentences(t *testing.T) {
	text := "A title\r\n\r\nIt costs 3.50 and is\nwrapped. Is it?  Yes!\n猫です。犬です。\n"
	for _, c := range [][2][]string{
		{Split(text), {"A title", "It costs 3.50 and is wrapped.", "Is it?", "Yes!", "猫です。", "犬です。"}},
		{Lines(text), {"A title", "It costs 3.50 and is", "wrapped. Is it?  Yes!", "猫です。犬です。"}},
		{Join([]string{"ab", "c", "defg", "h"}, 4), {"ab c", "defg", "h"}},
		{Split(" \n"), nil},
	} {
		if !slices.Equal(c[0], c[1]) {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
