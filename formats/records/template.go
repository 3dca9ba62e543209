package records

import "strings"

// template is a text made of literal pieces and fields.
type template []piece

// piece is the field in slot, or literal where slot is negative.
type piece struct {
	slot    int
	literal string
	// lenient lets a number or a boolean stand as text.
	lenient bool
}

func (p *Parser) fieldOrTemplate(key, text string) template {
	if strings.ContainsAny(text, "{}") {
		return p.template(key, text)
	}
	// Answers are often bare numbers or labels.
	return template{{slot: p.want(key, text, false), lenient: true}}
}

func (p *Parser) template(key, text string) (t template) {
	fields := len(p.fields)
	for rest := text; rest != ""; {
		i := strings.IndexAny(rest, "{}")
		switch {
		case i < 0:
			t, rest = append(t, piece{slot: -1, literal: rest}), ""
		case i+1 < len(rest) && rest[i+1] == rest[i]:
			t, rest = append(t, piece{slot: -1, literal: rest[:i+1]}), rest[i+2:]
		default:
			name, after, closed := strings.Cut(rest[i+1:], "}")
			if name = strings.TrimSpace(name); rest[i] == '}' || !closed || name == "" || strings.Contains(name, "{") {
				p.fault(key, "a brace at %.20q does not enclose a field's name; write {{ or }} for the brace itself", rest[i:])
				return nil
			}
			t = append(t, piece{slot: -1, literal: rest[:i]}, piece{slot: p.want(key, name, true), lenient: true})
			rest = after
		}
	}
	if len(p.fields) == fields {
		p.fault(key, "names no field, so every document would be the same; put a field in single braces, such as {text}")
	}
	return t
}
