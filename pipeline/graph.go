package pipeline

import (
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/flow/flow/internal/suggest"
	"github.com/flow/flow/pipeline/internal/config"
)

// Graph is a loaded and validated graph. It can be planned and run once.
type Graph struct {
	// Name names the run folder. It defaults to the file's name.
	Name string
	Seed int64

	source *config.Node
	kinds  []Kind
	nodes  []*node // each after its inputs
	claims map[string]string
}

// GraphError lists what is wrong with a graph or with the flags that changed it.
type GraphError struct {
	// Problems holds a line for each fault: its place, what is wrong, and the fix.
	Problems []string
}

func (e *GraphError) Error() string { return strings.Join(e.Problems, "\n") }

func graphError(ps config.Problems) error {
	if len(ps) == 0 {
		return nil
	}
	return &GraphError{ps.Lines()}
}

// node is one stage of a graph.
type node struct {
	name     string
	kind     Kind
	pos      config.Pos
	keys     *config.Node
	value    reflect.Value
	stage    Stage
	broken   bool // a key or the kind is wrong, so its ports are unsure
	workers  int
	settings []config.Setting
	refs     []reference
	inputs   []*link
	outputs  []*port

	planning
	meter meter
}

var validName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_-]*$`)

// Load reads the graph at path with the given KEY=VALUE overrides. A later kind replaces an earlier
// one of the same name. All faults come back together, as a *GraphError.
func Load(path string, kinds []Kind, sets ...string) (*Graph, error) {
	var ps config.Problems
	root := config.Read(path, &ps)
	if root == nil {
		return nil, graphError(ps)
	}
	setVars := map[string]string{}
	for _, assignment := range sets {
		if name := config.Set(root, assignment, &ps); name != "" {
			setVars[name] = "--set " + name
		}
	}
	used := config.Expand(root, &ps)
	for name, flag := range setVars {
		if !used[name] {
			ps.Add(config.Pos{File: flag}, "no stage reads the var %q, so setting it has no effect", name)
		}
	}
	return build(root, strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), kinds, ps)
}

// With returns a fresh copy of the graph, not yet planned, with further overrides. Its vars have been
// applied, and can no longer be set.
func (g *Graph) With(sets ...string) (*Graph, error) {
	var ps config.Problems
	root := g.source.Clone()
	for _, assignment := range sets {
		config.Set(root, assignment, &ps)
	}
	return build(root, g.Name, g.kinds, ps)
}

func build(root *config.Node, defaultName string, kinds []Kind, ps config.Problems) (*Graph, error) {
	top := struct {
		Name string `yaml:"name"`
		Seed int64  `yaml:"seed"`
	}{Name: defaultName}
	config.Decode(root, reflect.ValueOf(&top).Elem(), "", &ps, "stages", "vars", "extends")
	if name, given := root.Find("name"); given && !name.Reported() && (!filepath.IsLocal(top.Name) || top.Name != filepath.Base(top.Name) || top.Name == ".") {
		ps.Add(name.Pos, "name: %q cannot name a folder; use --dir for a run folder elsewhere", name.Mask(top.Name))
	}

	g := &Graph{Name: top.Name, Seed: top.Seed, source: root, kinds: kinds, claims: map[string]string{}}
	byName := map[string]Kind{}
	for _, k := range kinds {
		byName[k.name] = k
	}
	stages, _ := root.Find("stages")
	if stages.Reported() {
		return nil, graphError(ps)
	} else if stages == root || len(stages.Entries) == 0 {
		ps.Add(stages.Pos, `the graph has no stages: want "stages" to map each stage's name to its keys`)
		return nil, graphError(ps)
	}
	for _, e := range stages.Entries {
		g.nodes = append(g.nodes, decodeStage(e, byName, &ps))
	}
	for _, n := range g.nodes {
		if checker, ok := n.stage.(Checker); ok && !n.broken {
			before := len(ps)
			c := &Check{node: n, graph: g, ps: &ps}
			if err := protect(func() error { checker.Check(c); return nil }); err != nil {
				c.Errorf("", "%v", err)
			}
			n.broken = len(ps) > before
		}
	}
	g.wire(&ps)
	if len(ps) > 0 {
		return nil, graphError(ps)
	}
	return g, nil
}

func decodeStage(e config.Entry, kinds map[string]Kind, ps *config.Problems) *node {
	n := &node{name: e.Key, pos: e.Pos, keys: e.Value, broken: true}
	if n.keys.Shape == config.Null {
		*n.keys = config.Node{Pos: e.Pos, Shape: config.Map}
	}
	if !validName.MatchString(n.name) {
		ps.Add(e.Pos, "%q cannot name a stage; use letters, digits, _ and -", n.name)
	}
	if n.keys.Shape != config.Map {
		if !n.keys.Reported() {
			ps.Add(n.keys.Pos, "%s: want a map of the stage's keys, such as {in: other_stage}", n.name)
		}
		return n
	}
	kindName, pos, orUse := n.name, e.Pos, `, or give the stage's kind with "use"`
	if use, given := n.keys.Find("use"); given {
		before := len(*ps)
		if config.Decode(use, reflect.ValueOf(&kindName).Elem(), n.name+".use", ps); len(*ps) > before || use.Reported() {
			return n
		}
		pos, orUse = use.Pos, ""
	}
	kind, known := kinds[kindName]
	if !known {
		fix := suggest.Fix(kindName, slices.Collect(maps.Keys(kinds)))
		if strings.HasSuffix(fix, "?") {
			orUse = ""
		}
		ps.Add(pos, "%s: unknown kind of stage %q; %s%s", n.name, kindName, fix, orUse)
		return n
	}
	n.kind, n.value = kind, kind.instance()
	n.stage = n.value.Addr().Interface().(Stage)

	before := len(*ps)
	others := []string{"use"}
	for _, in := range inputsOf(n.value) {
		others = append(others, in.key)
	}
	if !kind.serial {
		others = append(others, "workers")
		if workers, given := n.keys.Find("workers"); given {
			config.Decode(workers, reflect.ValueOf(&n.workers).Elem(), n.name+".workers", ps)
			if len(*ps) == before && !workers.Reported() && (n.workers < 1 || n.workers > maxWorkers) {
				ps.Add(workers.Pos, "%s.workers: want 1 to %d, got %d", n.name, maxWorkers, n.workers)
			}
		}
	}
	config.Decode(n.keys, n.value, n.name, ps, others...)
	n.broken = len(*ps) > before || n.keys.Incomplete()
	n.settings = config.Settings(n.value, kind.defaults, n.keys)
	n.readReferences(ps)
	return n
}

const maxWorkers = 1024

func (g *Graph) find(name string) *node {
	if i := slices.IndexFunc(g.nodes, func(n *node) bool { return n.name == name }); i >= 0 {
		return g.nodes[i]
	}
	return nil
}

// Stages returns the names of the stages of a kind, each after its inputs.
func (g *Graph) Stages(kind string) []string {
	var names []string
	for _, n := range g.nodes {
		if n.kind.name == kind {
			names = append(names, n.name)
		}
	}
	return names
}

// Reaches reports whether a run with the given Options.Until includes a stage of the kind.
func (g *Graph) Reaches(until, kind string) (found bool) {
	for _, goal := range g.goals(until) {
		goal.walk(func(n *node) bool {
			found = found || n.kind.name == kind
			return true
		})
	}
	return found
}

// YAML returns the graph with extends, overrides and vars applied. Values from the environment stay
// references, and URLs lose their credentials.
func (g *Graph) YAML() ([]byte, error) { return g.source.YAML() }

// Settings returns, for each stage, its kind, its inputs and the keys that differ from their
// defaults, in a form that is safe to save. Keys that may change on a resume are left out, unless
// all is set. The graph's seed is under the stage "".
func (g *Graph) Settings(all bool) map[string]map[string]string {
	stages := map[string]map[string]string{"": {"seed": strconv.FormatInt(g.Seed, 10)}}
	for _, n := range g.nodes {
		keys := map[string]string{"use": n.kind.name}
		for _, r := range n.refs {
			if all || !r.input.free {
				keys[r.input.key] = strings.TrimSpace(keys[r.input.key] + " " + r.text)
			}
		}
		for _, s := range n.settings {
			if all || !s.Free {
				keys[s.Key] = s.Value
			}
		}
		stages[n.name] = keys
	}
	return stages
}
