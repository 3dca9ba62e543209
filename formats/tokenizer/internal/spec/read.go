package spec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Parse reads a tokenizer.json. The result does not share memory with data.
func Parse(data []byte) (*Spec, error) {
	var spec Spec
	s := newScanner(data)
	s.object(func(key string) {
		if key == "model" {
			spec.Model = s.model()
			return
		}
		raw := s.raw()
		if s.err != nil || string(raw) == "null" {
			return
		}
		var err error
		switch key {
		case "added_tokens":
			err = json.Unmarshal(raw, &spec.Added)
		case "normalizer":
			spec.Normalizers, err = parseComponents(raw, "normalizers")
		case "pre_tokenizer":
			spec.PreTokenizers, err = parseComponents(raw, "pretokenizers")
		case "decoder":
			spec.Decoders, err = parseComponents(raw, "decoders")
		case "post_processor":
			err = json.Unmarshal(raw, &spec.Processor)
		case "padding":
			err = json.Unmarshal(raw, &spec.Padding)
		case "truncation":
			err = json.Unmarshal(raw, &spec.Truncation)
		}
		if err != nil {
			s.fail("%s: %v", key, err)
		}
	})
	if err := s.end(); err != nil {
		return nil, err
	}
	if spec.Model.Vocab == nil {
		return nil, errors.New(`no "model" with a "vocab": this is not a tokenizer.json`)
	}
	return &spec, nil
}

func (s *scanner) model() Model {
	var m Model
	options := map[string]json.RawMessage{}
	mergesAt, prefix := -1, ""
	s.object(func(key string) {
		switch {
		case key == "vocab" && s.peek() == '[':
			m.Vocab, m.Scores = s.scoredVocab()
			m.Merges = nil
		case key == "vocab":
			m.Vocab, m.Scores, m.Merges = s.vocab(), nil, nil
		case key == "merges":
			// Files list the vocabulary and the prefix first, which saves a second pass.
			_ = json.Unmarshal(options["continuing_subword_prefix"], &prefix)
			if mergesAt = s.at; m.Vocab != nil {
				s.merges(&m, prefix)
			} else {
				s.raw()
			}
		default:
			options[key] = s.raw()
		}
	})
	if s.err != nil || m.Vocab == nil {
		return m
	}
	raw, err := json.Marshal(options)
	if err == nil {
		err = json.Unmarshal(raw, &m.Options)
	}
	if s.check(err); err == nil && mergesAt >= 0 && (m.Merges == nil || prefix != m.Prefix) {
		end := s.at
		s.at = mergesAt
		if s.merges(&m, m.Prefix); s.err == nil {
			s.at = end
		}
	}
	switch {
	case m.Type != "":
	case mergesAt >= 0:
		m.Type = "BPE"
	case m.Scores != nil:
		m.Type = "Unigram"
	case m.MaxWordChars != nil:
		m.Type = "WordPiece"
	default:
		m.Type = "WordLevel"
	}
	return m
}

func (s *scanner) vocab() *Vocab {
	v := NewVocab()
	s.object(func(token string) {
		word := s.word()
		if id, err := strconv.Atoi(word); err != nil || id < 0 {
			s.fail("token %q has %q for an id", token, word)
		} else {
			s.check(v.assign(token, id))
		}
	})
	return v
}

func (s *scanner) scoredVocab() (*Vocab, []float64) {
	v, scores := NewVocab(), []float64{}
	s.array(func() {
		s.expect('[')
		token := s.string()
		s.expect(',')
		word := s.word()
		score, err := strconv.ParseFloat(word, 64)
		if err != nil || score-score != 0 {
			s.fail("token %q has %q for a score", token, word)
		}
		s.check(v.put(token, len(scores)))
		scores = append(scores, score)
		s.expect(']')
	})
	return v, scores
}

func (s *scanner) merges(m *Model, prefix string) {
	list := mergeList{vocab: m.Vocab, prefix: prefix, merges: make([]Merge, 0, m.Vocab.Count())}
	s.array(func() {
		if !s.accept('[') {
			s.check(list.addLine(s.string()))
			return
		}
		left := s.string()
		s.expect(',')
		s.check(list.add(left, s.string()))
		s.expect(']')
	})
	m.Merges = list.merges
}

type mergeList struct {
	vocab  *Vocab
	prefix string
	merges []Merge
	joined []byte
}

func (l *mergeList) addLine(line string) error {
	if strings.HasPrefix(line, "#version") {
		return nil
	}
	left, right, ok := strings.Cut(line, " ")
	if !ok || strings.Contains(right, " ") {
		return fmt.Errorf("merge %q is not two tokens with a space between", line)
	}
	return l.add(left, right)
}

func (l *mergeList) add(left, right string) error {
	l.joined = append(append(l.joined[:0], left...), right[min(len(l.prefix), len(right)):]...)
	m := Merge{l.vocab.ID(left), l.vocab.ID(right), l.vocab.ID(view(l.joined))}
	if m.Left < 0 || m.Right < 0 || m.Result < 0 {
		return fmt.Errorf("the merge of %q and %q uses or makes a token that is not in the vocabulary", left, right)
	}
	if len(l.merges) == MaxMerges {
		return fmt.Errorf("more than %d merges", MaxMerges)
	}
	l.merges = append(l.merges, m)
	return nil
}

// ParseVocabJSON reads a vocab.json.
func ParseVocabJSON(data []byte) (*Vocab, error) {
	s := newScanner(data)
	v := s.vocab()
	return v, s.end()
}

// ParseVocabText reads a vocab.txt: a token on each line.
func ParseVocabText(data []byte) (*Vocab, error) {
	v := NewVocab()
	return v, eachLine(data, func(n int, line string) error {
		return v.assign(strings.TrimRightFunc(line, unicode.IsSpace), n)
	})
}

// ParseMerges reads a merges.txt.
func ParseMerges(data []byte, v *Vocab) ([]Merge, error) {
	list := mergeList{vocab: v}
	err := eachLine(data, func(_ int, line string) error {
		if line = strings.TrimRight(line, "\r\n"); line == "" {
			return nil
		}
		return list.addLine(line)
	})
	return list.merges, err
}

func eachLine(data []byte, use func(n int, line string) error) error {
	n := 0
	for line := range bytes.Lines(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		if !utf8.Valid(line) {
			return fmt.Errorf("line %d is not UTF-8 text", n+1)
		}
		if err := use(n, view(line)); err != nil {
			return fmt.Errorf("line %d: %w", n+1, err)
		}
		n++
	}
	return nil
}
