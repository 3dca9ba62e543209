package stages

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/flow/flow/formats/tokenizer"
	"github.com/flow/flow/internal/cache"
	"github.com/flow/flow/internal/sealed"
	"github.com/flow/flow/pipeline"
)

var cacheKind = pipeline.Define("cache", cacheStage{}).WithRevision(1).Serial().
	WithHelp("Keeps its input as Arrow shards. On a hit nothing upstream starts. With no input it reads the cache in `dir`.")

type cacheStage struct {
	In      pipeline.In[Chunk]  `flow:"optional,lazy"`
	Out     pipeline.Out[Chunk] `flow:"same"`
	Dataset pipeline.Out[Dataset]
	Dir     string `yaml:"dir" flow:"nokey,free" help:"A folder that datasets.load_from_disk opens. By default the cache is kept under $FLOW_CACHE."`

	info    Info
	built   *cache.Cache // nil until there is one
	target  *cache.Target
	peeking bool
	// has marks the parts that the build took over. The sources wait for it until begun is called.
	has   []bool
	begun func()
}

func (s *cacheStage) Check(c *pipeline.Check) {
	if c.Given("in") {
		for name, stage := range c.Earlier("cache") {
			other, _ := stage.(*cacheStage)
			if other != nil && s.Dir != "" && other.Dir != "" && (liesIn(s.Dir, other.Dir) || liesIn(other.Dir, s.Dir)) {
				c.Errorf("dir", "%s uses the folder %s; give each cache its own, and none inside another", name, other.Dir)
			}
		}
		return
	}
	if s.Dir == "" {
		c.Errorf("", `give "in", the stage to cache, or "dir", a cache to read`)
		return
	}
	var err error
	if s.built, err = cache.Open(s.Dir); errors.Is(err, cache.ErrNoCache) {
		c.Errorf("dir", `%v; give "in" to build it. Read a folder from save_to_disk with fetch and parse`, err)
	} else if err != nil {
		c.Errorf("dir", "%v", err)
	} else if chunk, known := chunkOf[s.built.Items]; known {
		c.Sends(chunk)
	} else {
		c.Errorf("dir", "%s holds %q, which this flow cannot read; upgrade flow", s.Dir, s.built.Items)
	}
}

// liesIn reports whether path is the folder dir, or inside it.
func liesIn(path, dir string) bool {
	path, _ = filepath.Abs(path)
	dir, _ = filepath.Abs(dir)
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}

func (s *cacheStage) Plan(ctx context.Context, p *pipeline.Plan) error {
	s.peeking = p.Peeking()
	if !s.In.Connected() {
		if err := s.built.Present(); err != nil {
			return err
		}
		return s.use(p, s.built, nil)
	}
	inputErr := p.PlanInputs(ctx)
	if inputErr == nil {
		s.info = InfoOf(s.In)
		if s.target, inputErr = cache.NewTarget(s.Dir, s.In.Key()); inputErr != nil {
			return inputErr
		}
	}
	if pinned := s.pinned(p, inputErr); pinned != nil {
		return s.use(p, pinned, nil)
	} else if inputErr != nil {
		return inputErr
	}
	if s.Dir != "" {
		if i := slices.IndexFunc(s.In.Key().Parts, func(part pipeline.Part) bool { return liesIn(part.Name, s.Dir) }); i >= 0 {
			return p.Errorf("dir", "the input %s lies in the cache's folder; keep the cache apart from what fetch reads", s.In.Key().Parts[i].Name)
		}
	}
	found, err := s.target.Find()
	if found != nil {
		return s.use(p, found, &s.info)
	} else if errors.Is(err, sealed.ErrNewer) {
		return err
	} else if err := s.target.Writable(); err != nil {
		return p.Errorf("dir", "%v", err)
	}
	p.Report("cached", false)
	if err != nil {
		p.Notice("the cache must be rebuilt: %v", err)
		p.Report("why", []string{err.Error()})
	} else {
		p.Report("why", s.target.Why(p.Name()))
	}
	if n := s.target.Reusable(); n > 0 && s.target.Lineage.ByPart {
		p.Report("parts_built_before", n)
	}
	known := make(chan struct{})
	s.begun = sync.OnceFunc(func() { close(known) })
	p.Stores(s.target.Lineage, func(part int) bool {
		<-known
		return s.has != nil && s.has[part]
	}, false)
	s.info.rows, s.info.tokens = 0, 0
	s.Out.SetInfo(s.info)
	s.Dataset.SetInfo(s.info)
	return s.pin(p, s.target.Dir, s.target.Key())
}

// pinned returns the cache that the run started with, if the graph now leads to another.
func (s *cacheStage) pinned(p *pipeline.Plan, inputErr error) *cache.Cache {
	var pin cache.Pin
	if !p.Pinned(&pin) || inputErr == nil && pin.Key == s.target.Key() {
		return nil
	}
	for _, dir := range []string{pin.Dir, s.Dir, cache.InRoot(pin.Dir)} {
		c, err := cache.Open(dir)
		if dir == "" || err != nil || c.Key != pin.Key || c.Present() != nil {
			continue
		}
		drift := fmt.Sprint(inputErr)
		if inputErr == nil {
			changes := cache.Differences(c.Lineage, s.target.Lineage)
			drift = strings.Join(changes[:min(len(changes), 5)], "; ")
		}
		p.Notice("the data has changed since this run started (%s); going on with the cache that it started with", drift)
		return c
	}
	return nil
}

// use plans to serve a finished cache. Without a known info it reads the one stored there.
func (s *cacheStage) use(p *pipeline.Plan, c *cache.Cache, known *Info) (err error) {
	if known == nil {
		if s.info, err = storedInfo(c); err != nil {
			return err
		}
	}
	s.built = c
	counts := c.Counts()
	s.info.rows, s.info.tokens = counts.Rows, counts.Length
	s.Out.SetInfo(s.info)
	s.Dataset.SetInfo(s.info)
	p.Stores(c.Lineage, func(int) bool { return true }, true)
	p.Report("cached", true)
	s.report(&p.Env)
	return s.pin(p, c.Dir, c.Key)
}

func (s *cacheStage) pin(p *pipeline.Plan, dir, key string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	return p.Pin(cache.Pin{Dir: dir, Key: key})
}

func storedInfo(c *cache.Cache) (info Info, err error) {
	if err := json.Unmarshal(c.Info, &info); err != nil || c.Tokenizer == "" {
		return info, err
	}
	dir := filepath.Join(c.Dir, cache.TokenizerDir)
	if info.Tokenizer, err = tokenizer.Load(dir); err == nil && info.Tokenizer.Fingerprint() != c.Tokenizer {
		err = fmt.Errorf("%s is not the tokenizer that made the cache; restore it, or rebuild the cache", dir)
	}
	return info, err
}

// passes reports whether a look at the first items can do without building the whole cache.
func (s *cacheStage) passes() bool { return s.peeking && !s.Dataset.Wanted() }

func (s *cacheStage) Run(ctx context.Context, env *pipeline.Env) error {
	if s.built == nil && s.passes() {
		s.begun()
		return s.In.Each(ctx, func(c Chunk) error { return s.Out.Send(ctx, c) })
	}
	if s.built == nil {
		if err := s.build(ctx, env); err != nil {
			return err
		}
		s.report(env)
	}
	s.built.Touch()
	if err := s.Dataset.Send(ctx, cacheDataset(s.built, s.info)); err != nil || !s.Out.Wanted() {
		return err
	}
	return storageOf(s.built.Items, s.info).replay(ctx, env, s.built, s.Out)
}

func (s *cacheStage) build(ctx context.Context, env *pipeline.Env) error {
	defer s.begun()
	m := cache.Manifest{Stage: env.Name(), SourceRows: make([]int, max(1, len(s.target.Lineage.Parts)))}
	for items, chunk := range chunkOf {
		if reflect.TypeOf(chunk) == s.In.Carries() {
			m.Items = items
		}
	}
	store := storageOf(m.Items, s.info)
	b, err := s.target.Begin(ctx, store.columns(), func(shards int) { env.Count("shards_reused", shards) })
	if err != nil {
		return err
	}
	defer b.Close()
	s.has = b.Has()
	s.begun()
	if err := store.fill(ctx, s.In, b, s.target.Lineage.ByPart, m.SourceRows); err != nil {
		return err
	}
	if m.Info, err = json.Marshal(s.info); err != nil {
		return err
	}
	if s.info.Tokenizer != nil {
		m.Tokenizer = s.info.Tokenizer.Fingerprint()
	}
	s.built, err = b.Commit(m, func(dir string) error {
		if s.info.Tokenizer == nil {
			return nil
		}
		return s.info.Tokenizer.Save(filepath.Join(dir, cache.TokenizerDir))
	})
	if errors.Is(err, cache.ErrEmpty) {
		return fmt.Errorf("no data: %s gave no %s. The files may be empty, a filter may drop everything, or a split's share may be too small for so few documents",
			s.In.From(), m.Items)
	}
	return err
}

func (s *cacheStage) report(env *pipeline.Env) {
	c := s.built.Counts()
	switch s.built.Items {
	case holdsFiles:
		env.Report("files", c.Pieces)
	case holdsDocs:
		env.Report("documents", c.Rows)
	case holdsRows:
		env.Report("rows", c.Rows)
		env.Report("pieces", c.Pieces)
	}
	if s.info.Content == Tokens {
		env.Report("tokens", c.Length)
	} else {
		env.Report("content_bytes", c.Length)
	}
	if s.info.Masked {
		env.Report("targets", c.Targets)
	}
	if s.built.Items != holdsFiles {
		env.Report("shortest", c.Shortest)
		env.Report("mean_length", math.Round(10*float64(c.Length)/float64(c.Rows))/10)
		env.Report("longest", c.Longest)
	}
	if s.info.RowLength > 0 {
		env.Report("padding_percent", math.Round(1e4*(1-float64(c.Length)/float64(c.Rows)/float64(s.info.RowLength)))/100)
	}
	env.Report("disk_bytes", s.built.Bytes())
	env.Report("dir", s.built.Dir)
}
