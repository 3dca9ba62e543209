package jinja

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/nikolalohinski/gonja/v2/tokens"
)

var (
	tagStart  = regexp.MustCompile(`\{[{%#]`)
	rawStart  = regexp.MustCompile(`^\s*raw\s*(-?)%\}`)
	rawEnd    = regexp.MustCompile(`\{%([-+]?)\s*endraw\s*([-+]?)%\}`)
	word      = regexp.MustCompile(`^(?:[A-Za-z_]\w*|\d+(?:\.\d+)?|\*\*|//|[=!<>]=|(?s:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|.))`)
	escape    = regexp.MustCompile(`(?s)\\(?:x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|[0-7]{1,3}|.)`)
	lineEnds  = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	operators = map[string]tokens.Type{
		"+": tokens.Addition, "-": tokens.Subtraction, "*": tokens.Multiply, "/": tokens.Division, "~": tokens.Tilde,
		"//": tokens.FloorDivision, "%": tokens.Modulo, "**": tokens.Power, "=": tokens.Assign, "|": tokens.Pipe,
		"==": tokens.Equals, "!=": tokens.Ne, "<": tokens.LowerThan, "<=": tokens.LowerThanOrEqual,
		">": tokens.GreaterThan, ">=": tokens.GreaterThanOrEqual, ",": tokens.Comma, ":": tokens.Colon, ".": tokens.Dot,
		"(": tokens.LeftParenthesis, ")": tokens.RightParenthesis, "[": tokens.LeftBracket, "]": tokens.RightBracket,
		"{": tokens.LeftBrace, "}": tokens.RightBrace,
		"and": tokens.And, "or": tokens.Or, "not": tokens.Not, "in": tokens.In, "is": tokens.Is,
	}
)

// lexer cuts a template into gonja's tokens, with white space already removed as Jinja's
// trim_blocks and lstrip_blocks do.
type lexer struct {
	rest      string
	line      int
	lineStart bool // rest starts a line
	blocks    int  // open ones
	out       []*tokens.Token
}

func lex(source string) ([]*tokens.Token, error) {
	l := &lexer{rest: strings.TrimSuffix(lineEnds.Replace(source), "\n"), line: 1, lineStart: true}
	for {
		at := tagStart.FindStringIndex(l.rest)
		if at == nil {
			l.text(len(l.rest), "+")
			return l.out, nil
		}
		kind, sign := l.rest[at[0]+1], signAt(l.rest[at[1]:])
		if kind == '{' && sign == "" {
			l.text(at[0], "+")
		} else {
			l.text(at[0], sign)
		}
		l.take(2 + len(sign))
		line := l.line
		if err := l.tag(kind); err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
	}
}

func signAt(s string) string {
	if s != "" && (s[0] == '-' || s[0] == '+') {
		return s[:1]
	}
	return ""
}

func (l *lexer) take(n int) (taken string) {
	if taken, l.rest = l.rest[:n], l.rest[n:]; n > 0 {
		l.line, l.lineStart = l.line+strings.Count(taken, "\n"), taken[n-1] == '\n'
	}
	return taken
}

func (l *lexer) token(kind tokens.Type, value string) *tokens.Token {
	return &tokens.Token{Type: kind, Val: value, Line: l.line, Pos: maxSource - len(l.rest)}
}

// text passes on n bytes of plain text that come before a tag with this sign.
func (l *lexer) text(n int, sign string) {
	lineStart := l.lineStart
	text := l.take(n)
	switch last := strings.LastIndexByte(text, '\n') + 1; {
	case sign == "-":
		text = strings.TrimRightFunc(text, isSpace)
	case sign == "" && (last > 0 || lineStart) && strings.TrimFunc(text[last:], isSpace) == "":
		text = text[:last]
	}
	if text != "" {
		l.out = append(l.out, l.token(tokens.Data, text))
	}
}

// after drops the white space after a tag that ends with this sign.
func (l *lexer) after(sign string) {
	if sign == "-" {
		l.take(len(l.rest) - len(strings.TrimLeftFunc(l.rest, isSpace)))
	} else if sign == "" && strings.HasPrefix(l.rest, "\n") {
		l.take(1)
	}
}

func (l *lexer) tag(kind byte) error {
	if kind == '#' {
		end := strings.Index(l.rest, "#}")
		if end < 0 {
			return fmt.Errorf("the comment has no %q", "#}")
		}
		l.after(signAt(l.take(end + 2)[max(0, end-1):]))
		return nil
	}
	if raw := rawStart.FindStringSubmatch(l.rest); raw != nil && kind == '%' {
		if l.take(len(raw[0])); raw[1] != "" {
			l.after(raw[1])
		}
		end := rawEnd.FindStringSubmatchIndex(l.rest)
		if end == nil {
			return fmt.Errorf("raw has no %q", "endraw")
		}
		before, after := l.rest[end[2]:end[3]], l.rest[end[4]:end[5]]
		l.text(end[0], before)
		l.take(end[1] - end[0])
		l.after(after)
		return nil
	}
	begin, end, closing := l.token(tokens.BlockBegin, "{%"), tokens.BlockEnd, "%}"
	if kind == '{' {
		begin, end, closing = l.token(tokens.VariableBegin, "{{"), tokens.VariableEnd, "}}"
	}
	units, err := l.units(closing, 0)
	if err != nil {
		return err
	}
	sign := signAt(l.rest)
	l.take(len(sign) + 2)
	var inner []*tokens.Token
	if kind == '{' {
		inner, err = regroup(units)
	} else {
		inner, err = l.statement(units)
	}
	l.out = append(append(append(l.out, begin), inner...), l.token(end, closing))
	if kind != '{' || sign == "-" {
		l.after(sign)
	}
	return err
}

func (l *lexer) statement(units []unit) ([]*tokens.Token, error) {
	if len(units) == 0 {
		return nil, fmt.Errorf("the tag %q is empty", "{% %}")
	}
	switch name := units[0][0].Val; {
	case strings.HasPrefix(name, "end"):
		l.blocks--
	case name == "if", name == "for", name == "macro", name == "generation", name == "set" && find(units, "=") < 0:
		if l.blocks++; l.blocks > maxNesting {
			return nil, fmt.Errorf("blocks are nested more than %d deep", maxNesting)
		}
	}
	return regroupStatement(units)
}

// units reads up to closing, and leaves that unread.
func (l *lexer) units(closing string, depth int) (units []unit, err error) {
	if depth > maxNesting {
		return nil, fmt.Errorf("brackets are nested more than %d deep", maxNesting)
	}
	for {
		l.after("-")
		if strings.HasPrefix(l.rest, closing) || depth == 0 && strings.HasPrefix(l.rest[len(signAt(l.rest)):], closing) {
			return units, nil
		}
		t := l.word()
		if t.Type == tokens.Error || strings.Contains(")]}", t.Val) && t.Type != tokens.String {
			return nil, fmt.Errorf("want %q, found %q", closing, t.Val+l.rest[:min(10, len(l.rest))])
		}
		last := len(units) - 1
		switch i := strings.Index("([{", t.Val); {
		case t.Type == tokens.String && last >= 0 && units[last][0].Type == tokens.String:
			units[last][0].Val += t.Val
		case t.Type == tokens.String || i < 0:
			units = append(units, unit{t})
		default:
			inner, err := l.units(")]}"[i:i+1], depth+1)
			if err != nil {
				return nil, err
			}
			flat, err := regroup(inner)
			if err != nil {
				return nil, err
			}
			units = append(units, append(append(unit{t}, flat...), l.word()))
		}
	}
}

func (l *lexer) word() *tokens.Token {
	t := l.token(tokens.Error, l.take(len(word.FindString(l.rest))))
	switch kind, known := operators[t.Val]; {
	case known:
		t.Type = kind
	case t.Val == "":
	case len(t.Val) > 1 && (t.Val[0] == '"' || t.Val[0] == '\''):
		// gonja's parser undoes escapes once more.
		text := escape.ReplaceAllStringFunc(t.Val[1:len(t.Val)-1], unescape)
		t.Type, t.Val = tokens.String, strings.ReplaceAll(text, `\`, `\\`)
	case t.Val[0] >= '0' && t.Val[0] <= '9':
		if t.Type = tokens.Integer; strings.Contains(t.Val, ".") {
			t.Type = tokens.Float
		}
	case t.Val == "none":
		t.Type, t.Val = tokens.Name, "None"
	case t.Val[0] == '_' || t.Val[0]|0x20 >= 'a' && t.Val[0]|0x20 <= 'z':
		t.Type = tokens.Name
	}
	return t
}

// unescape reads one of Python's escapes. One that Python does not know stays as it is.
func unescape(s string) string {
	if i := strings.IndexByte(`abfnrtv\'"`, s[1]); i >= 0 {
		return "\a\b\f\n\r\t\v\\'\""[i : i+1]
	}
	if s[1] == '\n' {
		return ""
	}
	code, err := strconv.ParseInt(s[1:], 8, 32)
	if err != nil && len(s) > 3 {
		code, err = strconv.ParseInt(s[2:], 16, 32)
	}
	if err != nil {
		return s
	}
	return string(rune(code))
}
