// Package sentence cuts a text into sentences. It knows nothing of tokens or documents.
package sentence

import (
	"strings"
	"unicode/utf8"

	"github.com/rivo/uniseg"
)

// Lines returns the lines that are not blank, without the space around them.
func Lines(text string) (lines []string) {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// Split returns the sentences by Unicode's rules (UAX 29). Those would end one at every line break,
// so the lines of a paragraph are joined first.
func Split(text string) (sentences []string) {
	var paragraph []string
	end := func() {
		rest, state := strings.Join(paragraph, " "), -1
		for paragraph = paragraph[:0]; rest != ""; {
			var s string
			s, rest, state = uniseg.FirstSentenceInString(rest, state)
			if s = strings.TrimSpace(s); s != "" {
				sentences = append(sentences, s)
			}
		}
	}
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" {
			end()
		} else {
			paragraph = append(paragraph, line)
		}
	}
	end()
	return sentences
}

// Join puts neighbours together until each but the last has at least minChars characters.
func Join(sentences []string, minChars int) (parts []string) {
	start, chars := 0, 0
	for i, s := range sentences {
		if chars += utf8.RuneCountInString(s); chars+i-start >= minChars || i == len(sentences)-1 {
			parts = append(parts, strings.Join(sentences[start:i+1], " "))
			start, chars = i+1, 0
		}
	}
	return parts
}
