package pipeline

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
)

// Lineage is everything that decides the items of an output, in a form that a person can compare.
type Lineage struct {
	// Lines holds a "label = value" for each upstream stage's revision, settings and contents.
	Lines []string `json:"lines"`
	// Parts are the input files, or groups of them, in order.
	Parts []Part `json:"parts"`
	// ByPart is true if the items of each part depend on that part alone.
	ByPart bool `json:"by_part"`
}

// Part is a piece of a source that can be cached by itself.
type Part struct {
	// Name is for people, and is no part of any key.
	Name string `json:"name"`
	// Content changes whenever the part's items could.
	Content string `json:"content"`
}

// Hash returns the key of the whole output.
func (l Lineage) Hash() string {
	lines := slices.Clone(l.Lines)
	for _, p := range l.Parts {
		lines = append(lines, "part = "+p.Content)
	}
	return digest(lines)
}

// PartHash returns the key of one part's items. It means something only if ByPart is true.
func (l Lineage) PartHash(part int) string {
	return digest(append(slices.Clone(l.Lines), "only part = "+l.Parts[part].Content))
}

func digest(lines []string) string {
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(strings.Join(lines, "\n"))))
}

// trace gives each output of a planned stage its lineage.
func (n *node) trace() error {
	var l Lineage
	for _, in := range n.inputs {
		l.Lines = append(l.Lines, in.from.lineage.Lines...)
		l.Parts = append(l.Parts, in.from.lineage.Parts...)
	}
	if len(n.inputs) > 1 {
		// Without the borders, a file that moves from one input to the next would change nothing.
		var borders []string
		for _, in := range n.inputs {
			borders = append(borders, fmt.Sprintf("%s:%d:%d", in.key, len(in.from.lineage.Lines), len(in.from.lineage.Parts)))
		}
		l.Lines = append(l.Lines, n.kind.name+" inputs = "+strings.Join(borders, " "))
	}
	l.ByPart = len(n.inputs) == 1 && n.perItem && n.inputs[0].from.lineage.ByPart
	if len(n.parts) > 0 {
		l.Parts, l.ByPart = append(l.Parts, n.parts...), len(n.inputs) == 0
	}
	revision := fmt.Sprint("revision ", n.kind.revision)
	if n.kind.revision == 0 {
		hash, err := executableHash()
		if err != nil {
			return fmt.Errorf("cannot hash this executable for the cache key (%w); give the stage a revision", err)
		}
		revision = "executable " + hash
	}
	l.Lines = append(l.Lines, n.kind.name+" = "+revision)
	for _, s := range n.settings {
		if !s.NoKey {
			l.Lines = append(l.Lines, n.kind.name+"."+s.Key+" = "+s.Value)
		}
	}
	l.Lines = append(l.Lines, n.extraLines...)
	for _, p := range n.outputs {
		p.lineage = l
		if n.stored != nil {
			p.lineage = *n.stored
		} else if len(n.outputs) > 1 {
			p.lineage.Lines = append(slices.Clone(l.Lines), n.kind.name+" output = "+p.name)
		}
	}
	return nil
}

var executableHash = sync.OnceValues(func() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, f)
	return fmt.Sprintf("%.12x", h.Sum(nil)), err
})

// wantsPart asks the stages downstream, as far as they work part by part.
func (p *port) wantsPart(part int) bool {
	if !p.lineage.ByPart || p.node.goal && p.node.stored == nil {
		return true
	}
	return slices.ContainsFunc(p.readers, func(l *link) bool {
		n := l.to
		switch {
		case n.has != nil:
			return !n.has(part)
		case !n.perItem || len(n.outputs) == 0:
			return true
		}
		return slices.ContainsFunc(n.outputs, func(out *port) bool { return out.wantsPart(part) })
	})
}
