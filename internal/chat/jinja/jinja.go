// Package jinja runs the part of Jinja that chat templates use, with the settings of transformers.
// It knows nothing of chats or tokens.
//
// Templates come with downloaded models, so a run can reach nothing but its variables, and its
// time and memory are bounded. gonja parses the statements and expressions. Its lexer and its
// evaluator are not used: they differ from Jinja on white space and on none, and have no limits.
package jinja

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nikolalohinski/gonja/v2/builtins"
	"github.com/nikolalohinski/gonja/v2/config"
	"github.com/nikolalohinski/gonja/v2/nodes"
	"github.com/nikolalohinski/gonja/v2/parser"
	"github.com/nikolalohinski/gonja/v2/tokens"
)

const (
	maxSource  = 256 << 10
	maxNesting = 100  // of brackets, and of blocks
	maxDepth   = 2000 // of expressions and macro calls in a run

	// Work is counted in bytes made or read. A step of the template, or an item of a list, counts
	// as stepCost.
	stepCost    = 16
	baseWork    = 64 << 20
	workPerByte = 32
)

// Template is safe for concurrent use.
type Template struct{ body []nodes.Node }

// Raised is the error of a template that calls raise_exception.
type Raised string

func (r Raised) Error() string { return string(r) }

// Parse reads a template. A filter or method that is not supported is an error only in a run that
// reaches it, since many templates have branches for tools or images.
func Parse(source string) (t *Template, err error) {
	if len(source) > maxSource {
		return nil, fmt.Errorf("it has %d bytes; the limit is %d", len(source), maxSource)
	}
	list, err := lex(source)
	if err != nil {
		return nil, err
	}
	defer func() {
		// gonja's parser reads past the end of some unfinished tags.
		if recover() != nil {
			t, err = nil, errors.New("a tag is unfinished")
		}
	}()
	root, err := parser.NewParser("", tokens.NewStream(list), config.New(), nil, statements{}).Parse()
	var syntax *parser.SyntaxError
	switch {
	case errors.As(err, &syntax) && syntax.Line > 0:
		return nil, fmt.Errorf("line %d, near %q: %s", syntax.Line, syntax.Raw, syntax.Message)
	case err != nil:
		return nil, err
	}
	return &Template{root.Nodes}, nil
}

// Render runs the template. A variable is nil, a bool, an int, a string, a *Dict or a []any of
// these. Size is the bytes that they hold, which the allowed work grows with.
func (t *Template) Render(variables *Dict, size int) (text string, err error) {
	r := &run{work: baseWork + workPerByte*size, out: &strings.Builder{}}
	defer func() {
		switch fault := recover().(type) {
		case nil:
		case Raised:
			err = fault
		case failure:
			err = fmt.Errorf("line %d: %s", r.line, string(fault))
		default:
			panic(fault)
		}
	}()
	r.block(t.body, &scope{outer: &scope{Dict: *variables}})
	return r.out.String(), nil
}

// statements is the tags that a template may use. None of them reads a file.
type statements struct{}

func (statements) Get(name string) (parser.ControlStructureParser, bool) {
	return func(p, args *parser.Parser) (s nodes.ControlStructure, err error) {
		p.Stream().Backup()
		end := p.Next()
		switch name {
		case "if", "for", "macro", "break", "continue":
			parse, _ := builtins.ControlStructures.Get(name)
			s, err = parse(p, args)
		case "set":
			s, err = parseSet(p, args)
		case "generation":
			s, err = parseGeneration(p, args)
		default:
			err = errors.New("it is out of place or not supported")
		}
		var syntax *parser.SyntaxError
		if err != nil && (!errors.As(err, &syntax) || syntax.Line == 0) {
			err = &parser.SyntaxError{Message: err.Error(), Raw: name, Line: end.Line}
		}
		return s, err
	}, true
}

// set has a value or a body. Without a target it writes its body.
type set struct {
	nodes.Node
	target, value nodes.Expression
	body          *nodes.Wrapper
}

func parseSet(p, args *parser.Parser) (_ nodes.ControlStructure, err error) {
	s := &set{Node: &nodes.None{Location: args.Current()}}
	if s.target, err = args.ParseVariableOrLiteral(); err != nil {
		return nil, err
	}
	if args.Match(tokens.Assign) != nil {
		s.value, err = args.ParseExpression()
	} else if args.End() {
		s.body, _, err = p.WrapUntil("endset")
	}
	if err == nil && !args.End() {
		err = args.Error("set takes one name and one value", args.Current())
	}
	return s, err
}

// parseGeneration reads the tag with which some templates mark answers for transformers.
func parseGeneration(p, args *parser.Parser) (_ nodes.ControlStructure, err error) {
	s := &set{Node: &nodes.None{Location: args.Current()}}
	s.body, _, err = p.WrapUntil("endgeneration")
	return s, err
}
