package pipeline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/flow/flow/internal/suggest"
)

// peek is the stage that Options.Peek adds to a graph.
type peek struct {
	in   In[any]
	show func(ctx context.Context, item, info any) (bool, error)
}

func (s *peek) Run(ctx context.Context, _ *Env) error {
	for {
		item, err := s.in.Recv(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if more, err := s.show(ctx, item, s.in.Info()); err != nil || !more {
			return err
		}
	}
}

func (g *Graph) addPeek(opts Options) (*node, error) {
	var names []string
	for _, from := range g.nodes {
		for i, p := range from.outputs {
			if p.item.Implements(reflect.TypeFor[Lockstep]()) {
				continue
			}
			name := from.name + "." + p.name
			if i == 0 && p.name == "out" {
				name = from.name
			}
			names = append(names, name)
			if opts.Until != name {
				continue
			}
			stage := &peek{show: opts.Peek}
			n := &node{name: "peek", kind: Kind{name: "peek", revision: 1}, stage: stage}
			stage.in.link = newLink(p, n, "in")
			n.inputs = []*link{stage.in.link}
			g.nodes = append(g.nodes, n)
			return n, nil
		}
	}
	fix := suggest.Fix(opts.Until, names)
	for _, name := range names {
		if strings.HasPrefix(name, opts.Until+".") {
			fix = fmt.Sprintf("it has several: name one, such as %q", name)
		}
	}
	return nil, &GraphError{[]string{fmt.Sprintf("the graph has no data output %q; %s", opts.Until, fix)}}
}
