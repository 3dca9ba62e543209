package jinja

import (
	"errors"
	"slices"
	"strings"

	"github.com/nikolalohinski/gonja/v2/tokens"
)

// gonja's grammar has no inline if inside an expression, and binds "is" and "in" more loosely than
// Jinja does. This file spells them as what binds alike: a call, a filter and a comparison.

// unit is a token, or a pair of brackets with all between them.
type unit []*tokens.Token

// The names that such spellings use. No template can write them.
const (
	inlineIf      = "inline if"
	testPrefix    = "is "
	negatedPrefix = "is not "
)

// find returns the first unit that is this keyword or sign, or -1.
func find(units []unit, words ...string) int {
	for i, u := range units {
		if u[0].Type != tokens.String && slices.Contains(words, u[0].Val) && (i == 0 || units[i-1][0].Type != tokens.Dot) {
			return i
		}
	}
	return -1
}

func beside(t *tokens.Token, kind tokens.Type, value string) *tokens.Token {
	return &tokens.Token{Type: kind, Val: value, Line: t.Line, Pos: t.Pos}
}

func regroupStatement(units []unit) ([]*tokens.Token, error) {
	head := 1
	if units[0][0].Val == "for" {
		head = max(head, find(units, "in")+1)
	}
	out, rest := slices.Concat(units[:head]...), units[head:]
	if i := find(rest, "if"); i >= 0 && head > 1 {
		items, err := regroup(rest[:i])
		if err != nil {
			return nil, err
		}
		out, rest = slices.Concat(out, items, rest[i]), rest[i+1:]
	}
	flat, err := regroup(rest)
	return append(out, flat...), err
}

// regroup flattens a list of expressions. It drops a comma at the end of several.
func regroup(units []unit) (out []*tokens.Token, err error) {
	for len(units) > 0 {
		end := find(units, ",", ":", "=")
		if end < 0 {
			end = len(units)
		}
		several := len(out) > 0
		if out, err = appendChoice(out, units[:end]); err != nil || end == len(units) {
			return out, err
		}
		if units[end][0].Type != tokens.Comma || end+1 < len(units) || !several {
			out = append(out, units[end]...)
		}
		units = units[end+1:]
	}
	return out, nil
}

// appendChoice turns "a if b else c" into a call with the arguments a, b and c.
func appendChoice(out []*tokens.Token, units []unit) (_ []*tokens.Token, err error) {
	var closing []*tokens.Token
	for at := find(units, "if"); at > 0; at = find(units, "if") {
		t, end := units[at][0], at+find(units[at:], "else")
		if end < at {
			end = len(units)
		}
		if len(closing) == maxNesting || end == at+1 || end == len(units)-1 {
			return nil, errors.New("an inline if is unfinished or nested too deep")
		}
		out = append(out, beside(t, tokens.Name, inlineIf), beside(t, tokens.LeftParenthesis, "("))
		for _, part := range [][]unit{units[:at], units[at+1 : end]} {
			if out, err = appendTests(out, part); err != nil {
				return nil, err
			}
			out = append(out, beside(t, tokens.Comma, ","))
		}
		if end == len(units) {
			out = out[:len(out)-1]
		}
		closing, units = append(closing, beside(t, tokens.RightParenthesis, ")")), units[min(end+1, len(units)):]
	}
	out, err = appendTests(out, units)
	return append(out, closing...), err
}

func appendTests(out []*tokens.Token, units []unit) ([]*tokens.Token, error) {
	is := func(i int, kinds ...tokens.Type) bool {
		return i < len(units) && slices.Contains(kinds, units[i][0].Type)
	}
	comparisons := 0
	for i := 0; i < len(units); i++ {
		switch t := units[i][0]; t.Type {
		case tokens.Is:
			name := testPrefix
			if is(i+1, tokens.Not) {
				name, i = negatedPrefix, i+1
			}
			if i++; !is(i, tokens.Name, tokens.In) {
				return nil, errors.New(`"is" needs the name of a test`)
			}
			out = append(out, beside(t, tokens.Pipe, "|"), beside(t, tokens.Name, name+strings.ToLower(units[i][0].Val)))
			if !is(i+1, tokens.Name, tokens.String, tokens.Integer, tokens.LeftBracket, tokens.LeftBrace) {
				continue
			}
			end := i + 2
			for is(end, tokens.Dot, tokens.LeftBracket, tokens.LeftParenthesis) || is(end-1, tokens.Dot) && end < len(units) {
				end++
			}
			out = append(append(out, beside(t, tokens.LeftParenthesis, "(")), slices.Concat(units[i+1:end]...)...)
			out, i = append(out, beside(t, tokens.RightParenthesis, ")")), end-1
			continue
		case tokens.Not:
			if is(i+1, tokens.In) {
				i, comparisons = i+1, comparisons+1
				units[i] = unit{beside(t, tokens.Equals, "not in")}
			}
		case tokens.In:
			units[i] = unit{beside(t, tokens.Equals, "in")}
			comparisons++
		case tokens.Equals, tokens.Ne, tokens.LowerThan, tokens.LowerThanOrEqual, tokens.GreaterThan, tokens.GreaterThanOrEqual:
			comparisons++
		case tokens.And, tokens.Or:
			comparisons = 0
		}
		if comparisons > 1 {
			return nil, errors.New(`chained comparisons are not supported; join them with "and"`)
		}
		out = append(out, units[i]...)
	}
	return out, nil
}
