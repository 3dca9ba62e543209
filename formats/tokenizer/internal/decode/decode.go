// Package decode holds the decoders of tokenizer.json, which turn tokens back into text. It knows
// nothing of ids.
package decode

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer/internal/normalize"
	"github.com/flow/flow/formats/tokenizer/internal/pattern"
	"github.com/flow/flow/formats/tokenizer/internal/spec"
	"github.com/flow/flow/formats/tokenizer/internal/unidata"
)

// step rewrites a list of tokens, perhaps in place.
type step func(tokens []string) []string

// New returns the function that applies the decoders in order. It may overwrite its argument.
func New(list []spec.Component) (func(tokens []string) string, error) {
	if list == nil {
		return func(tokens []string) string { return strings.Join(tokens, " ") }, nil
	}
	steps := make([]step, len(list))
	for i, c := range list {
		var err error
		if steps[i], err = stepOf(c); err != nil {
			return nil, err
		}
	}
	return func(tokens []string) string {
		for _, s := range steps {
			tokens = s(tokens)
		}
		return strings.Join(tokens, "")
	}, nil
}

func stepOf(c spec.Component) (step, error) {
	switch c.Type() {
	case "ByteLevel":
		return byteLevel, nil
	case "ByteFallback":
		return byteFallback, nil
	case "Fuse":
		return func(tokens []string) []string { return []string{strings.Join(tokens, "")} }, nil
	case "Replace":
		find, err := pattern.Of(c)
		return each(func(token string, _, _ bool) string {
			return string(normalize.Replace(nil, token, find, c.String("content")))
		}), err
	case "Strip":
		return each(func(token string, _, _ bool) string {
			for range min(c.Int("start"), len(token)) {
				token = strings.TrimPrefix(token, c.String("content"))
			}
			for range min(c.Int("stop"), len(token)) {
				token = strings.TrimSuffix(token, c.String("content"))
			}
			return token
		}), nil
	case "Metaspace":
		return each(func(token string, first, _ bool) string {
			return spaced(token, c.String("replacement"), !first || c.PrependScheme() == "never")
		}), nil
	case "BPEDecoder":
		return each(func(token string, _, last bool) string { return spaced(token, c.String("suffix"), !last) }), nil
	case "WordPiece":
		return each(func(token string, first, _ bool) string {
			if rest, inner := strings.CutPrefix(token, c.String("prefix")); !first && inner {
				token = rest
			} else if !first {
				token = " " + token
			}
			if c.Bool("cleanup", true) {
				token = strings.ReplaceAll(CleanUp(token), " do not", " don't")
			}
			return token
		}), nil
	}
	return nil, spec.Unsupported("decoder", c.Type())
}

func each(rewrite func(token string, first, last bool) string) step {
	return func(tokens []string) []string {
		for i, token := range tokens {
			tokens[i] = rewrite(token, i == 0, i == len(tokens)-1)
		}
		return tokens
	}
}

// spaced turns each mark into a space, or drops it.
func spaced(token, mark string, keep bool) string {
	if keep {
		return strings.ReplaceAll(token, mark, " ")
	}
	return strings.ReplaceAll(token, mark, "")
}

// CleanUp drops the spaces before English punctuation and contractions.
func CleanUp(text string) string {
	for _, spaced := range []string{" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"} {
		text = strings.ReplaceAll(text, spaced, strings.TrimSpace(spaced))
	}
	return text
}

func byteLevel(tokens []string) []string {
	var data []byte
	for _, token := range tokens {
		var ok bool
		if data, ok = unidata.AppendBytes(data, token); !ok {
			data = append(data, token...)
		}
	}
	return []string{Repair(string(data))}
}

// Repair puts U+FFFD in place of each broken UTF-8 sequence, as Python and Rust do.
func Repair(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		// A sequence that starts well and breaks off is one fault, however long.
		for r == utf8.RuneError && size < len(text) && !utf8.FullRuneInString(text[:size+1]) {
			size++
		}
		out.WriteRune(r)
		text = text[size:]
	}
	return out.String()
}

func byteFallback(tokens []string) (out []string) {
	var run []byte
	flush := func() {
		if len(run) > 0 && utf8.Valid(run) {
			out = append(out, string(run))
		} else {
			for range run {
				out = append(out, "\ufffd")
			}
		}
		run = run[:0]
	}
	for _, token := range tokens {
		if len(token) == 6 && strings.HasPrefix(token, "<0x") && token[5] == '>' {
			if b, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
				run = append(run, byte(b))
				continue
			}
		}
		flush()
		out = append(out, token)
	}
	flush()
	return out
}
