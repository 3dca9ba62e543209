package stages

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/flow/flow/internal/cache"
	"github.com/flow/flow/internal/dirlock"
	"github.com/flow/flow/pipeline"
)

// trip passes chunks on. Before the third file it does what $TRIP says. That is no key, so the cache
// is the same with and without it.
type trip struct {
	In  pipeline.In[Chunk]
	Out pipeline.Out[Chunk] `flow:"same"`
}

var tripKind = pipeline.Define("trip", trip{}).WithRevision(1)

func (s *trip) Plan(_ context.Context, p *pipeline.Plan) error {
	p.PerItem()
	return nil
}

func (s *trip) Run(ctx context.Context, _ *pipeline.Env) error {
	action := os.Getenv("TRIP")
	return s.In.Each(ctx, func(c Chunk) error {
		if c.part() == 2 && action != "" {
			for !tripped(action) {
				time.Sleep(time.Millisecond)
			}
			switch action {
			case "fail":
				return errors.New("tripped")
			case "kill":
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			}
			action = ""
		}
		return s.Out.Send(ctx, c)
	})
}

// tripped reports whether the cache is in its second file, or all three processes are here.
func tripped(action string) bool {
	ledgers, _ := filepath.Glob(".out.tmp-*/.flow-build")
	if action == "meet" {
		_ = os.WriteFile(fmt.Sprint("met-", os.Getpid()), nil, 0o666)
		met, _ := filepath.Glob("met-*")
		return len(met) == 3
	}
	for _, path := range ledgers {
		// Each file gives four to six shards.
		if text, _ := os.ReadFile(path); strings.Count(string(text), ".arrow") >= 7 {
			return true
		}
	}
	return false
}

// withTrip puts a trip before the cache that ends the graph.
func withTrip(graph string) string {
	return strings.NewReplacer("cache: {", "trip: {", ", dir: out", "").Replace(graph) + "cache: {in: trip, dir: out}\n"
}

// TestCacheProcess is the body of the processes that the tests below start.
func TestCacheProcess(t *testing.T) {
	graph := os.Getenv("CACHE_GRAPH")
	if graph == "" {
		return
	}
	withSmallShards(t)
	switch os.Getenv("CACHE_LIMIT") {
	case "size":
		// A write past this fails as it does on a full disk.
		_ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 20 << 10, Max: 20 << 10})
	case "user":
		_ = syscall.Setuid(65534) // Root may write anywhere. For anyone else this fails, and is needless.
	}
	g, err := pipeline.Load(graph, append(Kinds(), tripKind))
	var run *pipeline.Run
	if err == nil {
		run, err = g.Plan(t.Context(), pipeline.Options{})
	}
	if err == nil {
		err = run.Start(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
}

func (s *sandbox) cacheProcess(graph string, env ...string) *exec.Cmd {
	s.write("process.yaml", "stages:\n  "+strings.ReplaceAll(graph, "\n", "\n  "))
	self, err := os.Executable()
	s.succeeds(err)
	cmd := exec.CommandContext(s.Context(), self, "-test.run=^TestCacheProcess$", "-test.timeout=2m")
	cmd.Env = append(append(os.Environ(), "CACHE_GRAPH=process.yaml"), env...)
	return cmd
}

func TestCacheGoesOnAfterAnInterruption(t *testing.T) {
	for _, action := range []string{"fail", "kill"} {
		for name, graph := range map[string]string{"tokens": withTrip(tokensGraph), "rows": withTrip(rowsGraph)} {
			t.Run(action+" "+name, func(t *testing.T) {
				s := newCacheSandbox(t, tripKind)
				out, err := s.cacheProcess(graph, "TRIP="+action).CombinedOutput()
				if !strings.Contains(fmt.Sprint(string(out), err), map[string]string{"fail": "trip: tripped", "kill": "signal: killed"}[action]) {
					t.Fatalf("%v\n%s", err, out)
				}
				if _, err := os.Stat("out"); err == nil {
					t.Fatal("a part of the cache has its name")
				}
				o := s.run(graph)
				if reused, _ := o.fact("cache", "shards_reused").(int64); reused < 7 {
					t.Errorf("reused %d shards", reused)
				}
				if n := o.stats["tokenize"].Records; name == "tokens" && n != 2*corpusDocs {
					t.Errorf("tokenized %d documents, want those of the last two files", n)
				}
				s.equalsFreshBuild(graph)
			})
		}
	}
}

func TestCacheChecksWhatAKilledBuildLeft(t *testing.T) {
	s := newCacheSandbox(t, tripKind)
	graph := withTrip(tokensGraph)
	_ = s.cacheProcess(graph, "TRIP=kill").Run()
	left, _ := filepath.Glob(".out.tmp-*")
	if len(left) != 1 {
		t.Fatal(left)
	}
	// A power cut loses what was not synced.
	ledger, _ := os.ReadFile(left[0] + "/.flow-build")
	s.write(left[0]+"/.flow-build", string(ledger[:len(ledger)-9]))
	s.editInPlace(shardsIn(left[0])[1], func(old string) string { return strings.Repeat("\x00", len(old)) })
	s.run(graph)
	s.equalsFreshBuild(graph)
}

func TestCacheWantedByThreeProcessesAtOnce(t *testing.T) {
	for _, stale := range []bool{false, true} {
		s := newCacheSandbox(t, tripKind)
		if stale {
			s.run(chainTo("parse", "parse"))
		}
		graph := withTrip(tokensGraph) + "pack: {in: cache, length: 48}\nrows: {use: cache, in: pack}\n"
		var commands []*exec.Cmd
		for range 3 {
			commands = append(commands, s.cacheProcess(graph, "TRIP=meet"))
		}
		failures := make(chan error)
		for _, cmd := range commands {
			go func() {
				out, err := cmd.CombinedOutput()
				if err != nil {
					err = fmt.Errorf("%w\n%s", err, out)
				}
				failures <- err
			}()
		}
		s.succeeds(errors.Join(<-failures, <-failures, <-failures))
		if all, _ := filepath.Glob(os.Getenv("FLOW_CACHE") + "/data/*"); len(all) != 1 {
			t.Errorf("the root holds %v", all)
		}
		s.equalsFreshBuild(graph)
	}
}

// A training run holds a lock on its folder, and a cache's `dir` may be in there.
func TestCacheInALockedFolder(t *testing.T) {
	s := newCacheSandbox(t)
	unlock, err := dirlock.Try(".")
	s.succeeds(err)
	defer unlock()
	s.run(tokensGraph)
	s.run(rowsGraph)
}

func TestCacheOnAFullDisk(t *testing.T) {
	s := newCacheSandbox(t)
	s.run(chainTo("parse", "parse"))
	old, _ := cache.Open("out")
	s.write("data/f.jsonl", `{"text":"`+strings.Repeat("long ", 9000)+`"}`)
	out, _ := s.cacheProcess(tokensGraph, "CACHE_LIMIT=size").CombinedOutput()
	if !strings.Contains(string(out), "cache: cannot write the cache out: file too large; make room") {
		t.Fatalf("%s", out)
	}
	if now, err := cache.Open("out"); err != nil || now.Key != old.Key || now.Verify() != nil {
		t.Fatalf("the cache from before is gone (%v)", err)
	}
	if o := s.run(tokensGraph); o.stats["tokenize"].Records != 1 {
		t.Errorf("tokenized %d documents", o.stats["tokenize"].Records)
	}
	s.equalsFreshBuild(tokensGraph)
}

func TestCacheInAReadOnlyFolder(t *testing.T) {
	s := newCacheSandbox(t)
	s.run(tokensGraph)
	hit := s.cacheProcess(tokensGraph+"pack: {in: cache, length: 9}", "CACHE_LIMIT=user")
	for _, dir := range []string{"..", ".", "out"} {
		s.succeeds(os.Chmod(dir, 0o555))
		t.Cleanup(func() { _ = os.Chmod(dir, 0o755) })
	}
	if out, err := hit.CombinedOutput(); err != nil {
		t.Errorf("a hit needs no writing: %s", out)
	}
	if out, _ := s.cacheProcess(rowsGraph, "CACHE_LIMIT=user").CombinedOutput(); !strings.Contains(string(out), "cannot write the cache out: permission denied; choose another place") {
		t.Errorf("%s", out)
	}
}
