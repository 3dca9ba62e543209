package spec

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"maps"
	"math"
	"strconv"
)

// Write writes the spec as a tokenizer.json.
func (s *Spec) Write(w io.Writer) error {
	head, err := json.MarshalIndent(map[string]any{
		"version":        "1.0",
		"truncation":     s.Truncation,
		"padding":        s.Padding,
		"added_tokens":   append([]AddedToken{}, s.Added...),
		"normalizer":     sequence(s.Normalizers, "normalizers"),
		"pre_tokenizer":  sequence(s.PreTokenizers, "pretokenizers"),
		"post_processor": s.Processor,
		"decoder":        sequence(s.Decoders, "decoders"),
	}, "", "  ")
	if err != nil {
		return err
	}
	options, err := json.Marshal(s.Model.Options)
	if err != nil {
		return err
	}
	out := bytes.TrimSuffix(head, []byte("\n}"))
	out = append(append(out, ",\n  \"model\": "...), options[:len(options)-1]...)
	if s.Model.Type == "WordPiece" && s.Model.Prefix == "" {
		out = append(out, `,"continuing_subword_prefix":""`...)
	}
	_, err = w.Write(append(s.Model.appendTables(out), "}\n}\n"...))
	return err
}

func sequence(list []Component, key string) any {
	switch {
	case list == nil:
		return nil
	case len(list) == 1:
		return list[0]
	}
	return Component{"type": "Sequence", key: list}
}

func (m *Model) appendTables(out []byte) []byte {
	closeList := func(with byte) { out = append(bytes.TrimSuffix(out, []byte(",")), with) }
	if m.Type == "Unigram" {
		out = append(out, `,"vocab":[`...)
		for id, token := range m.Vocab.All {
			out = append(appendQuoted(append(out, "\n["...), token), ',')
			out = append(strconv.AppendFloat(out, m.Scores[id], 'e', -1, 64), "],"...)
		}
		closeList(']')
		return out
	}
	out = append(out, `,"vocab":{`...)
	for id, token := range m.Vocab.All {
		out = append(appendQuoted(append(out, '\n'), token), ':')
		out = append(strconv.AppendInt(out, int64(id), 10), ',')
	}
	closeList('}')
	if m.Type == "BPE" {
		out = append(out, `,"merges":[`...)
		for _, merge := range m.Merges {
			left, _ := m.Vocab.Token(merge.Left)
			right, _ := m.Vocab.Token(merge.Right)
			out = append(appendQuoted(append(out, "\n["...), left), ',')
			out = append(appendQuoted(out, right), "],"...)
		}
		closeList(']')
	}
	return out
}

func appendQuoted(out []byte, s string) []byte {
	const hex = "0123456789abcdef"
	out = append(out, '"')
	for _, c := range []byte(s) {
		switch {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c < ' ':
			out = append(out, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		default:
			out = append(out, c)
		}
	}
	return append(out, '"')
}

// Digest writes to a hash the parts of the spec that decide a text's own ids, and more.
func (s *Spec) Digest(hash io.Writer, more ...any) {
	var pre []Component
	for _, c := range s.PreTokenizers {
		if c.Type() == "ByteLevel" {
			c = maps.Clone(c)
			c["use_regex"] = c.Bool("use_regex", true)
			delete(c, "trim_offsets")
		}
		pre = append(pre, c)
	}
	// Writing to a hash cannot fail, and all of these values came from JSON.
	w := bufio.NewWriterSize(hash, 64<<10)
	_ = json.NewEncoder(w).Encode([]any{s.Added, append([]Component{}, s.Normalizers...), pre, s.Model.Options, more,
		s.Model.Vocab.Count(), len(s.Model.Merges)})
	put := func(a, b uint32) {
		_, _ = w.Write(binary.LittleEndian.AppendUint64(w.AvailableBuffer(), uint64(a)<<32|uint64(b)))
	}
	for id, token := range s.Model.Vocab.All {
		put(uint32(id), uint32(len(token)))
		_, _ = w.WriteString(token)
	}
	for _, m := range s.Model.Merges {
		put(uint32(m.Left), uint32(m.Right))
	}
	for _, score := range s.Model.Scores {
		bits := math.Float64bits(score)
		put(uint32(bits>>32), uint32(bits))
	}
	_ = w.Flush()
}
