package tokenizer

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/flow/flow/formats/tokenizer/internal/spec"
	"github.com/flow/flow/formats/tokenizer/internal/unidata"
)

// wordEdges says whether a word starts with a token, and whether one starts after it.
type wordEdges struct{ before, after bool }

// AppendWordStarts appends for each id whether it starts a word, for masking whole words. With
// WordPiece a word is a token and the ## tokens after it; otherwise white space parts words. An
// added token is a word of its own, and the first id always starts one.
func (t *Tokenizer) AppendWordStarts(starts []bool, ids []int32) []bool {
	table, open := t.words(), true
	for _, id := range ids {
		edges := wordEdges{true, true}
		if id >= 0 && int(id) < len(table) {
			edges = table[id]
		}
		starts, open = append(starts, open || edges.before), edges.after
	}
	return starts
}

func (t *Tokenizer) findWordEdges() []wordEdges {
	s := t.folder.Spec
	byteLevel, mark := spec.Has(s.PreTokenizers, "ByteLevel"), "▁"
	if i := slices.IndexFunc(s.PreTokenizers, func(c spec.Component) bool { return c.Type() == "Metaspace" }); i >= 0 {
		mark = s.PreTokenizers[i].String("replacement")
	}
	table := make([]wordEdges, t.size)
	for id, token := range s.Model.Vocab.All {
		switch m := &s.Model; {
		case m.Prefix != "" || m.Type == "WordLevel":
			table[id].before = m.Prefix == "" || !strings.HasPrefix(token, m.Prefix)
			continue
		case m.Suffix != "":
			table[id].after = strings.HasSuffix(token, m.Suffix)
			continue
		case byteLevel:
			raw, _ := unidata.AppendBytes(nil, token)
			token = string(raw)
		case m.ByteFallback && (token == "<0x09>" || token == "<0x0A>" || token == "<0x0D>"):
			token = "\n"
		default:
			token = strings.ReplaceAll(token, mark, " ")
		}
		first, _ := utf8.DecodeRuneInString(token)
		last, _ := utf8.DecodeLastRuneInString(token)
		// A lone space belongs to the word after it, as it does inside a token.
		table[id] = wordEdges{unicode.IsSpace(first), unicode.IsSpace(last) && token != " "}
	}
	for id := range t.addedByID {
		table[id] = wordEdges{true, true}
	}
	return table
}
