package stages

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/flow/flow/pipeline"
)

// sandbox is a working folder and a cache of a test's own.
type sandbox struct {
	*testing.T
	kinds []pipeline.Kind
}

// checkout is the repository's root, for fixtures: tests change the working folder.
var checkout, _ = filepath.Abs("..")

func newSandbox(t *testing.T, extra ...pipeline.Kind) *sandbox {
	t.Chdir(t.TempDir())
	t.Setenv("FLOW_CACHE", t.TempDir())
	return &sandbox{t, append(Kinds(), extra...)}
}

func (s *sandbox) write(name, content string) {
	s.Helper()
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		s.Fatal(err)
	}
	if err := os.WriteFile(name, []byte(content), 0o666); err != nil {
		s.Fatal(err)
	}
}

// outcome is what a graph did. A stage of the kind "sink" adds what it reads to items.
type outcome struct {
	mu      sync.Mutex
	items   map[string][]any
	infos   map[string]Info
	notices []string
	stats   map[string]pipeline.Stats
	err     error
}

type sink struct {
	In  pipeline.In[Chunk]
	got *outcome
}

func (s *sink) Run(ctx context.Context, env *pipeline.Env) error {
	s.got.mu.Lock()
	s.got.infos[env.Name()] = InfoOf(s.In)
	s.got.mu.Unlock()
	return s.In.Each(ctx, func(c Chunk) error {
		s.got.mu.Lock()
		defer s.got.mu.Unlock()
		s.got.items[env.Name()] = append(s.got.items[env.Name()], c)
		return nil
	})
}

// try runs a graph given as the lines under "stages:", with the run folder "run".
func (s *sandbox) try(stages string, sets ...string) *outcome {
	s.Helper()
	text := "stages:\n"
	for line := range strings.Lines(stages) {
		text += "  " + strings.TrimLeft(line, "\t")
	}
	s.write("graph.yaml", text)
	o := &outcome{items: map[string][]any{}, infos: map[string]Info{}, stats: map[string]pipeline.Stats{}}
	var g *pipeline.Graph
	if g, o.err = pipeline.Load("graph.yaml", append(s.kinds, pipeline.Define("sink", sink{got: o}).WithRevision(1)), sets...); o.err != nil {
		return o
	}
	var run *pipeline.Run
	run, o.err = g.Plan(s.Context(), pipeline.Options{Dir: "run", Notice: func(stage, text string) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.notices = append(o.notices, stage+": "+text)
	}})
	if o.err != nil {
		return o
	}
	o.err = run.Start(s.Context())
	for _, stats := range run.Stats() {
		o.stats[stats.Name] = stats
	}
	return o
}

// run is try for a graph that must succeed.
func (s *sandbox) run(stages string, sets ...string) *outcome {
	s.Helper()
	o := s.try(stages, sets...)
	if o.err != nil {
		s.Fatal(o.err)
	}
	return o
}

// refuses checks that a graph fails with a message that has every one of the given pieces.
func (s *sandbox) refuses(stages string, pieces ...string) {
	s.Helper()
	err := s.try(stages).err
	for _, piece := range pieces {
		if err == nil || !strings.Contains(err.Error(), piece) {
			s.Errorf("got error %v, want one with %q", err, piece)
		}
	}
}

func (o *outcome) docs(sink string) (docs []Doc) {
	for _, c := range o.items[sink] {
		docs = append(docs, c.(Docs).Items...)
	}
	return docs
}

func (o *outcome) texts(sink string) (texts []string) {
	for _, d := range o.docs(sink) {
		texts = append(texts, d.Text)
	}
	return texts
}

func (o *outcome) rows(sink string) (rows []Row) {
	for _, c := range o.items[sink] {
		rows = append(rows, c.(Rows).Items...)
	}
	return rows
}

func (o *outcome) fact(stage, name string) any {
	for _, f := range o.stats[stage].Facts {
		if f.Name == name {
			return f.Value
		}
	}
	return nil
}

// withChunkBytes changes the size of chunks for one test.
func withChunkBytes(t *testing.T, n int) {
	old := chunkBytes
	chunkBytes = n
	t.Cleanup(func() { chunkBytes = old })
}
