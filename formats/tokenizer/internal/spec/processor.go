package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Template returns the ids that the post-processor puts before and after a single text.
func (s *Spec) Template() (prefix, suffix []int32, err error) {
	if s.Processor == nil {
		return nil, nil, nil
	}
	list, err := parseComponents(s.Processor, "processors")
	if err != nil {
		return nil, nil, fmt.Errorf("post_processor: %w", err)
	}
	for _, c := range list {
		if c.Type() == "ByteLevel" {
			continue // it moves only offsets
		}
		if len(prefix)+len(suffix) > 0 {
			return nil, nil, Unsupported("a second post-processor with special tokens:", c.Type())
		}
		if prefix, suffix, err = templateOf(c); err != nil {
			return nil, nil, err
		}
	}
	return prefix, suffix, nil
}

type templatePiece struct {
	SpecialToken, Sequence *struct{ ID string }
}

func templateOf(c Component) (prefix, suffix []int32, err error) {
	var p struct {
		CLS, SEP      [2]any
		Single        []templatePiece
		SpecialTokens map[string]struct{ IDs []int32 } `json:"special_tokens"`
	}
	raw, _ := json.Marshal(c)
	if err := json.Unmarshal(raw, &p); err != nil {
		return nil, nil, fmt.Errorf("post_processor: %w", err)
	}
	switch c.Type() {
	case "BertProcessing", "RobertaProcessing":
		cls, hasCLS := p.CLS[1].(float64)
		sep, hasSEP := p.SEP[1].(float64)
		if !hasCLS || !hasSEP {
			return nil, nil, errors.New(`post_processor: "cls" and "sep" must each be a token and its id`)
		}
		return []int32{int32(cls)}, []int32{int32(sep)}, nil
	case "TemplateProcessing":
		texts, side := 0, &prefix
		for _, piece := range p.Single {
			if piece.SpecialToken == nil {
				texts, side = texts+1, &suffix
				continue
			}
			special, ok := p.SpecialTokens[piece.SpecialToken.ID]
			if !ok {
				return nil, nil, fmt.Errorf("post_processor: %q is not among its special_tokens", piece.SpecialToken.ID)
			}
			*side = append(*side, special.IDs...)
		}
		if texts != 1 {
			return nil, nil, fmt.Errorf("post_processor: the template holds the text %d times, not once", texts)
		}
		return prefix, suffix, nil
	}
	return nil, nil, Unsupported("post-processor", c.Type())
}

// SetTemplate makes the post-processor a template. In single and pair, "A" and "B" are the texts
// and any other word is a key of tokens; ":1" after a word gives it the second type id.
func (s *Spec) SetTemplate(single, pair string, tokens map[string]AddedToken) {
	special := map[string]any{}
	pieces := func(words string) (list []any) {
		for word := range strings.FieldsSeq(words) {
			name, second := strings.CutSuffix(word, ":1")
			kind, piece := "Sequence", map[string]any{"id": name, "type_id": 0}
			if second {
				piece["type_id"] = 1
			}
			if !slices.Contains([]string{"A", "B"}, name) {
				t := tokens[name]
				kind, piece["id"] = "SpecialToken", t.Content
				special[t.Content] = map[string]any{"id": t.Content, "ids": []int32{t.ID}, "tokens": []string{t.Content}}
			}
			list = append(list, map[string]any{kind: piece})
		}
		return list
	}
	s.Processor, _ = json.Marshal(Component{
		"type": "TemplateProcessing", "single": pieces(single), "pair": pieces(pair), "special_tokens": special,
	})
}
