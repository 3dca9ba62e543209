package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The ids that stand for the texts in a Layout.
const (
	FirstText  = -1
	SecondText = -2
)

// Piece is a special token's id, FirstText or SecondText, with its token type.
type Piece struct {
	ID   int32
	Type uint8
}

// Layout is where the post-processor puts special tokens around one text, and around two.
type Layout struct{ Single, Pair []Piece }

// Layout reads the post-processor. Single holds FirstText once, and no other text.
func (s *Spec) Layout() (Layout, error) {
	layout := Layout{[]Piece{{FirstText, 0}}, []Piece{{FirstText, 0}, {SecondText, 1}}}
	if s.Processor == nil {
		return layout, nil
	}
	list, err := parseComponents(s.Processor, "processors")
	if err != nil {
		return layout, fmt.Errorf("post_processor: %w", err)
	}
	for _, c := range list {
		if c.Type() == "ByteLevel" {
			continue // it moves only offsets
		}
		if len(layout.Single) > 1 || len(layout.Pair) > 2 {
			return layout, Unsupported("a second post-processor with special tokens:", c.Type())
		}
		if layout, err = layoutOf(c); err != nil {
			return layout, fmt.Errorf("post_processor: %w", err)
		}
	}
	return layout, nil
}

type templatePiece struct {
	SpecialToken, Sequence *struct {
		ID   string
		Type uint8 `json:"type_id"`
	}
}

type processor struct {
	CLS, SEP      [2]any
	Single, Pair  []templatePiece
	SpecialTokens map[string]struct{ IDs []uint32 } `json:"special_tokens"`
}

func layoutOf(c Component) (l Layout, err error) {
	var p processor
	raw, _ := json.Marshal(c)
	if err := json.Unmarshal(raw, &p); err != nil {
		return l, err
	}
	switch c.Type() {
	case "BertProcessing", "RobertaProcessing":
		clsID, hasCLS := p.CLS[1].(float64)
		sepID, hasSEP := p.SEP[1].(float64)
		if !hasCLS || !hasSEP || min(clsID, sepID) < 0 || max(clsID, sepID) > MaxID {
			return l, errors.New(`"cls" and "sep" must each be a token and its id`)
		}
		cls, sep, first := Piece{int32(clsID), 0}, Piece{int32(sepID), 0}, Piece{FirstText, 0}
		l = Layout{[]Piece{cls, first, sep}, []Piece{cls, first, sep, {SecondText, 1}, {sep.ID, 1}}}
		if c.Type() == "RobertaProcessing" {
			l.Pair = []Piece{cls, first, sep, sep, {SecondText, 0}, sep}
		}
		return l, nil
	case "TemplateProcessing":
		if l.Single, err = p.pieces(p.Single); err != nil {
			return l, err
		}
		if Count(l.Single, FirstText) != 1 || Count(l.Single, SecondText) != 0 {
			return l, errors.New("the template for a single text must hold text A once, and no other")
		}
		l.Pair, err = p.pieces(p.Pair)
		return l, err
	}
	return l, Unsupported("type", c.Type())
}

func (p *processor) pieces(template []templatePiece) (list []Piece, err error) {
	for _, piece := range template {
		switch token, text := piece.SpecialToken, piece.Sequence; {
		case token != nil:
			special, ok := p.SpecialTokens[token.ID]
			if !ok {
				return nil, fmt.Errorf("%q is not among its special_tokens", token.ID)
			}
			for _, id := range special.IDs {
				if id > MaxID {
					return nil, fmt.Errorf("%q has id %d; the limit is %d", token.ID, id, MaxID)
				}
				list = append(list, Piece{int32(id), token.Type})
			}
		case text != nil && text.ID == "A":
			list = append(list, Piece{FirstText, text.Type})
		case text != nil && text.ID == "B":
			list = append(list, Piece{SecondText, text.Type})
		default:
			return nil, errors.New("a piece of its template is neither a SpecialToken nor Sequence A or B")
		}
	}
	return list, nil
}

// Count returns how many pieces have this id.
func Count(pieces []Piece, id int32) (n int) {
	for _, p := range pieces {
		if p.ID == id {
			n++
		}
	}
	return n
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
