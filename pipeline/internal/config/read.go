package config

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// Limits on a graph, far above what a person writes. They stop a small file from expanding into
// all of memory through aliases or vars.
const (
	maxFileBytes = 16 << 20
	maxNodes     = 1_000_000
	maxDepth     = 64
	maxKeys      = 10_000
	maxProblems  = 200
)

// Read loads a graph file, merged over the files that it extends. It returns nil if a file cannot
// be read as a map.
func Read(path string, ps *Problems) *Node {
	return readChain(path, Pos{File: path}, nil, ps)
}

func readChain(path string, named Pos, chain []string, ps *Problems) *Node {
	data, err := readFile(path)
	if err != nil {
		ps.Add(named, "cannot read the graph: %v", err)
		return nil
	}
	root := Parse(path, data, ps)
	if root == nil {
		return nil
	}
	if root.Shape != Map {
		ps.Add(root.Pos, `a graph is a map with the key "stages", but this file holds %s`, root.describe())
		return nil
	}
	parent := root.Get("extends")
	root.remove("extends")
	if parent == nil || parent.Shape == Null {
		return root
	}
	if parent.Shape != Scalar {
		ps.Add(parent.Pos, "extends: want the path of one graph, got %s", parent.describe())
		return nil
	}
	next := parent.Text
	if !filepath.IsAbs(next) {
		next = filepath.Join(filepath.Dir(path), next)
	}
	chain = append(chain, filepath.Clean(path))
	if slices.Contains(chain, next) || len(chain) > maxDepth {
		ps.Add(parent.Pos, "extends: a cycle: %s -> %s", strings.Join(chain, " -> "), next)
		return nil
	}
	base := readChain(next, parent.Pos, chain, ps)
	if base == nil {
		return nil
	}
	mergeGraph(base, root, ps)
	return base
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, errors.New("it is over the limit of 16 MiB; is it a data file?")
	}
	return data, err
}

// Parse reads one YAML document. It returns nil after a syntax error or past a limit.
func Parse(file string, data []byte, ps *Problems) *Node {
	dec := yaml.NewDecoder(bytes.NewReader(data))
	var doc yaml.Node
	if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
		return &Node{Pos: Pos{File: file}}
	} else if err != nil {
		syntaxProblem(file, data, err, ps)
		return nil
	}
	for {
		var extra yaml.Node
		err := dec.Decode(&extra)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			syntaxProblem(file, data, err, ps)
			return nil
		}
		if extra.Content[0].ShortTag() != "!!null" {
			ps.Add(Pos{file, extra.Line, extra.Column}, "a second YAML document starts here; a file holds one graph")
			return nil
		}
	}
	c := converter{file: file, ps: ps}
	root := c.convert(doc.Content[0], 0)
	if c.overflow {
		ps.Add(Pos{File: file}, "the graph expands past the limit of %d values, %d keys in a map or %d levels; use fewer aliases",
			maxNodes, maxKeys, maxDepth)
		return nil
	}
	return root
}

var (
	syntaxLine = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)
	bareVar    = regexp.MustCompile(`(?m)^[^#\n]*[\[{,:] *(\$\{[^}\n]*\})[^\n]*[\]}]`)
)

// syntaxProblem reports the library's error, with the fix for the slips that people really make.
func syntaxProblem(file string, data []byte, err error, ps *Problems) {
	pos, text := Pos{File: file}, err.Error()
	if m := syntaxLine.FindStringSubmatch(text); m != nil {
		pos.Line, _ = strconv.Atoi(m[1])
		text = m[2]
	}
	at := func(offset int) Pos {
		before := data[:offset]
		return Pos{file, bytes.Count(before, []byte("\n")) + 1, offset - bytes.LastIndexByte(before, '\n')}
	}
	if m := bareVar.FindSubmatchIndex(data); m != nil && strings.Contains(text, "','") {
		pos, text = at(m[2]), `inside {} or [] a var needs quotes: "`+string(data[m[2]:m[3]])+`"`
	} else if bytes.HasPrefix(data, []byte("```")) {
		pos, text = at(0), "remove the ``` lines of Markdown"
	} else if i := bytes.Index(data, []byte("\n\t")); i >= 0 {
		pos, text = at(i+1), text+"; indent with spaces, not tabs"
	} else if i := bytes.Index(data, []byte("\u00a0")); i >= 0 {
		text += "; the file has a no-break space at " + at(i).String()
	} else if strings.Contains(text, "UTF-8") && !utf8.Valid(data) {
		text += "; save the file as UTF-8"
	} else if strings.Contains(text, "anchor") || strings.Contains(text, "alphabetic") {
		text += "; a value that starts with * or & needs quotes"
	}
	ps.Add(pos, "not valid YAML: %s", text)
}

type converter struct {
	file     string
	ps       *Problems
	nodes    int
	overflow bool
}

func (c *converter) convert(y *yaml.Node, depth int) *Node {
	n := &Node{Pos: Pos{c.file, y.Line, y.Column}}
	c.nodes++
	if c.nodes > maxNodes || depth > maxDepth || y.Kind == yaml.MappingNode && len(y.Content) > 2*maxKeys {
		c.overflow = true
	}
	if c.overflow {
		return n
	}
	switch y.Kind {
	case yaml.AliasNode:
		return c.convert(y.Alias, depth+1)
	case yaml.SequenceNode:
		n.Shape = List
		for _, item := range y.Content {
			n.Items = append(n.Items, c.convert(item, depth+1))
		}
	case yaml.MappingNode:
		n.Shape = Map
		c.fillMap(n, y, depth)
	default:
		if y.ShortTag() != "!!null" {
			n.Shape, n.Text, n.Quoted = Scalar, y.Value, y.Style != 0
		}
	}
	return n
}

func (c *converter) fillMap(n *Node, y *yaml.Node, depth int) {
	var merged []*Node
	seen := map[string]Pos{}
	for i := 0; i+1 < len(y.Content); i += 2 {
		key, value := y.Content[i], c.convert(y.Content[i+1], depth+1)
		pos := Pos{c.file, key.Line, key.Column}
		first, repeated := seen[key.Value]
		switch {
		case key.ShortTag() == "!!merge" && value.Shape == List:
			merged = append(merged, value.Items...)
		case key.ShortTag() == "!!merge":
			merged = append(merged, value)
		case key.Kind != yaml.ScalarNode:
			c.ps.Add(pos, "a key must be a plain name")
		case repeated:
			c.ps.Add(pos, "the key %q is already on line %d; remove one, or rename it", key.Value, first.Line)
		default:
			seen[key.Value] = pos
			n.Entries = append(n.Entries, Entry{key.Value, pos, value})
		}
	}
	for _, m := range merged {
		if m.Shape != Map && !c.overflow {
			c.ps.Add(m.Pos, "<<: want a map, got %s", m.describe())
		}
		for _, e := range m.Entries {
			if _, taken := seen[e.Key]; !taken {
				seen[e.Key] = e.Pos
				n.Entries = append(n.Entries, e)
			}
		}
	}
}
