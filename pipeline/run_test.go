package pipeline_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/flow/flow/pipeline"
)

func collect(name string, into *[]any) pipeline.Kind {
	return script(name, func(ctx context.Context, s *scripted, _ *pipeline.Env) error {
		return s.In[0].Each(ctx, func(item any) error {
			*into = append(*into, item)
			return nil
		})
	})
}

func upTo(n int) (all []any) {
	for i := range n {
		all = append(all, i)
	}
	return all
}

func endless(item any, sent *atomic.Int64) pipeline.Kind {
	return script("endless", func(ctx context.Context, s *scripted, _ *pipeline.Env) error {
		for {
			if err := s.Out.Send(ctx, item); err != nil {
				return err
			}
			sent.Add(1)
		}
	})
}

func mapped(f func(any) (any, error)) pipeline.Kind {
	return script("map", func(ctx context.Context, s *scripted, env *pipeline.Env) error {
		return pipeline.Map(ctx, env, s.In[0], s.Out, f)
	})
}

// The tests of timing run on a simulated clock, where a stuck goroutine fails the test at once.

func TestWorkersKeepOrderAndAllWork(t *testing.T) {
	for _, workers := range []int{1, 2, 8} {
		synctest.Test(t, func(t *testing.T) {
			var a, b []any
			var now, most atomic.Int64
			run := plan(t, fmt.Sprintf("stages: {count: {to: 200}, map: {in: count, workers: %d}, a: {in: map}, b: {in: map}}", workers),
				pipeline.Options{}, collect("a", &a), collect("b", &b), mapped(func(i any) (any, error) {
					for n, m := now.Add(1), most.Load(); n > m && !most.CompareAndSwap(m, n); {
						m = most.Load()
					}
					defer now.Add(-1)
					time.Sleep(time.Duration(1+i.(int)*7%13) * time.Second)
					return i, nil
				}))
			if err := run.Start(t.Context()); err != nil || !slices.Equal(a, upTo(200)) || !slices.Equal(b, a) {
				t.Fatal(err, a, b)
			}
			if most.Load() != int64(workers) {
				t.Errorf("%d items at once with %d workers", most.Load(), workers)
			}
			if s := run.Stats(); s[1].Records != 200 || s[1].Busy <= s[0].Busy || s[0].Blocked == 0 || s[2].Starved == 0 {
				t.Errorf("the measurements do not show the slow stage: %+v", s)
			}
		})
	}
}

func TestTheEarliestItemsErrorWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := plan(t, "stages: {count: {to: 99}, map: {in: count, workers: 8}}", pipeline.Options{}, mapped(func(i any) (any, error) {
			time.Sleep(time.Duration(100-i.(int)) * time.Second)
			if i.(int) >= 3 {
				return nil, fmt.Errorf("item %d", i)
			}
			return i, nil
		}))
		if err := run.Start(t.Context()); fmt.Sprint(err) != "map: item 3" {
			t.Fatal(err)
		}
	})
}

func TestAFailureIsNamedAndIsNoEndOfInput(t *testing.T) {
	for want, kind := range map[string]pipeline.Kind{
		"map: broken":        mapped(func(any) (any, error) { return nil, errors.New("broken") }),
		"map: panic: worker": mapped(func(any) (any, error) { panic("worker") }),
		"map: panic: stage":  script("map", func(context.Context, *scripted, *pipeline.Env) error { panic("stage") }),
	} {
		synctest.Test(t, func(t *testing.T) {
			var seen error
			run := plan(t, "stages: {endless: {}, map: {in: endless}, last: {in: map}}", pipeline.Options{}, kind, endless(1, new(atomic.Int64)),
				script("last", func(ctx context.Context, s *scripted, _ *pipeline.Env) error {
					seen = s.In[0].Each(ctx, func(any) error { return nil })
					return seen
				}))
			if err := run.Start(t.Context()); !strings.HasPrefix(fmt.Sprint(err), want) || !errors.Is(seen, context.Canceled) {
				t.Errorf("got %v, want %s; the last stage saw %v", err, want, seen)
			}
		})
	}
}

type megabyte struct{}

func (megabyte) Size() (records, bytes int) { return 1, 1 << 20 }

func TestMemoryIsBoundedAndCancellingEndsAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent atomic.Int64
		run := plan(t, "stages: {endless: {}, map: {in: endless, workers: 2}, stuck: {in: map}}", pipeline.Options{},
			endless(megabyte{}, &sent), mapped(func(item any) (any, error) { return item, nil }),
			script("stuck", func(ctx context.Context, _ *scripted, _ *pipeline.Env) error { <-ctx.Done(); return ctx.Err() }))
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if err := run.Start(ctx); !errors.Is(err, context.DeadlineExceeded) || sent.Load() > 16 {
			t.Errorf("%v after %d MiB", err, sent.Load())
		}
	})
}

func TestAReaderThatLeavesEarly(t *testing.T) {
	first := script("first", func(ctx context.Context, s *scripted, _ *pipeline.Env) error {
		_, err := s.In[0].Recv(ctx)
		return err
	})
	synctest.Test(t, func(t *testing.T) {
		if err := plan(t, "stages: {endless: {}, map: {in: endless}, first: {in: map}}", pipeline.Options{}, first,
			endless(1, new(atomic.Int64)), mapped(func(i any) (any, error) { return i, nil })).Start(t.Context()); err != nil {
			t.Errorf("it should end what only it reads: %v", err)
		}
		var all []any
		err := plan(t, "stages: {count: {to: 100}, first: {in: count}, all: {in: count}}", pipeline.Options{}, first, collect("all", &all)).Start(t.Context())
		if err != nil || !slices.Equal(all, upTo(100)) {
			t.Errorf("it cut another reader short: %v %v", err, all)
		}
	})
}

func TestAnUnreadPortDiscards(t *testing.T) {
	var odd []any
	err := plan(t, "stages: {count: {to: 100}, fork: {in: count, names: [even, odd]}, odd: {in: fork.odd}}", pipeline.Options{}, collect("odd", &odd)).Start(t.Context())
	if err != nil || len(odd) != 50 || odd[49] != 99 {
		t.Fatal(err, odd)
	}
}

type event struct{}

func (event) Lockstep() {}

func TestLockstepWaitsForTheWholeChain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handled := 0
		run := plan(t, "stages: {step: {}, pass: {in: step}, slow: {in: pass}}", pipeline.Options{},
			script("step", func(ctx context.Context, s *scripted, _ *pipeline.Env) error {
				for i := range 5 {
					if err := s.Out.Send(ctx, event{}); err != nil || handled != i+1 {
						return fmt.Errorf("went on with %d of %d handled (%w)", handled, i+1, err)
					}
				}
				return nil
			}),
			script("pass", func(ctx context.Context, s *scripted, _ *pipeline.Env) error {
				return s.In[0].Each(ctx, func(e any) error { return s.Out.Send(ctx, e) })
			}),
			script("slow", func(ctx context.Context, s *scripted, _ *pipeline.Env) error {
				return s.In[0].Each(ctx, func(any) error { time.Sleep(time.Second); handled++; return nil })
			}))
		if err := run.Start(t.Context()); err != nil {
			t.Fatal(err)
		}
	})
}

func TestStop(t *testing.T) {
	for _, holds := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			saved := false
			run := plan(t, "stages: {endless: {}, step: {in: endless}}", pipeline.Options{}, endless(1, new(atomic.Int64)),
				script("step", func(ctx context.Context, _ *scripted, env *pipeline.Env) error {
					if !holds {
						<-ctx.Done()
						return ctx.Err()
					}
					stopping, release := env.HoldStop()
					defer release()
					<-stopping
					time.Sleep(time.Minute)
					saved = ctx.Err() == nil
					return pipeline.ErrStopped
				}))
			time.AfterFunc(time.Second, run.Stop)
			if err := run.Start(t.Context()); !errors.Is(err, pipeline.ErrStopped) || saved != holds {
				t.Errorf("holds %v: got %v, saved %v", holds, err, saved)
			}
		})
	}
}

func running(run *pipeline.Run) string {
	var names []string
	for _, s := range run.Stats() {
		if s.Runs {
			names = append(names, s.Name)
		}
	}
	return strings.Join(names, " ")
}

func TestUntilAndHits(t *testing.T) {
	const graph = `stages:
  last: {use: hit, in: a}
  a: {use: tune, in: fork.a}
  b: {use: tune, in: fork.b}
  fork: {in: count, names: [a, b]}
  count:`
	hit := planned("hit", func(s *scripted, p *pipeline.Plan) error {
		p.Stores(s.In[0].Key(), func(int) bool { return true }, true)
		return nil
	})
	for until, want := range map[string]string{"": "count fork last b", "a": "count fork a", "tune": "count fork a b", "hit": "last", "count": "count"} {
		run := plan(t, graph, pipeline.Options{Until: until}, hit)
		if err := run.Start(t.Context()); err != nil || running(run) != want {
			t.Errorf("until %q runs %q, want %q (%v)", until, running(run), want, err)
		}
	}
	g, _ := pipeline.Load("g.yaml", testKinds(hit))
	if _, err := g.Plan(t.Context(), pipeline.Options{Until: "frok"}); !strings.Contains(fmt.Sprint(err), `no stage or kind "frok"; did you mean "fork"?`) {
		t.Error(err)
	}
}

func TestPlanningReportsEachFaultOnce(t *testing.T) {
	files(t, "g.yaml", "stages: {a: {}, b: {}, x: {in: [a, b]}, y: {use: x, in: a}}")
	g, err := pipeline.Load("g.yaml", testKinds(script("x", nil),
		planned("a", func(*scripted, *pipeline.Plan) error { return errors.New("no file") }),
		planned("b", func(_ *scripted, p *pipeline.Plan) error { return p.Errorf("", "wrong") })))
	if err == nil {
		_, err = g.Plan(t.Context(), pipeline.Options{})
	}
	if fmt.Sprint(err) != "a: no file\ng.yaml:1:17: b: wrong" {
		t.Fatal(err)
	}
}

func TestLineage(t *testing.T) {
	key := func(graph string, kinds ...pipeline.Kind) (hash string) {
		plan(t, graph, pipeline.Options{}, append(kinds, planned("key", func(s *scripted, _ *pipeline.Plan) error {
			hash = s.In[0].Key().Hash()
			return nil
		}))...)
		return hash
	}
	const tail = "  key: {in: tune}\n"
	base := key(tuned("") + tail)
	for _, same := range []string{
		tuned("workers: 7, shuffle: yes") + tail,
		"seed: 5\nname: other\n" + tuned("") + tail,
		"stages: {key: {in: y}, y: {use: tune, in: x}, x: {use: count, from: elsewhere}, unrelated: {use: tune, in: x, steps: 3}}",
	} {
		if key(same) != base {
			t.Errorf("the key changed with\n%s", same)
		}
	}

	source := func(name string, contents ...string) pipeline.Kind {
		return planned(name, func(_ *scripted, p *pipeline.Plan) error {
			var parts []pipeline.Part
			for _, c := range contents {
				parts = append(parts, pipeline.Part{Content: c})
			}
			p.Parts(parts)
			return nil
		})
	}
	seeded := planned("a", func(_ *scripted, p *pipeline.Plan) error { p.Seed(); return nil })
	const forked, joined = "stages: {count: {}, fork: {in: count, names: [a, b]}, key: {in: fork.%s}}", "stages: {a: {}, b: {}, j: {in: [a, b]}, key: {in: j}}"
	keys := []string{
		base, key(tuned("steps: 1") + tail), key(tuned("every: 1") + tail), key(tuned("every: 2") + tail), key(tuned("lora: {}") + tail),
		key(tuned("")+tail, pipeline.Define("count", count{To: 10}).WithRevision(2)), key(tuned("")+tail, pipeline.Define("count", count{To: 10})),
		key(fmt.Sprintf(forked, "a")), key(fmt.Sprintf(forked, "b")),
		key("stages: {a: {}, key: {in: a}}", seeded), key("seed: 1\nstages: {a: {}, key: {in: a}}", seeded),
		key(joined, script("j", nil), source("a", "1"), source("b", "2", "3")), key(joined, script("j", nil), source("a", "1", "2"), source("b", "3")),
	}
	for i, k := range keys {
		if j := slices.Index(keys, k); j != i {
			t.Errorf("graphs %d and %d have one key", j, i)
		}
	}
}

func TestPinsAndRejects(t *testing.T) {
	var pinned string
	kind := pipeline.Define("a", scripted{
		plan: func(_ *scripted, p *pipeline.Plan) error { p.Pinned(&pinned); return p.Pin("new") },
		run: func(_ context.Context, _ *scripted, env *pipeline.Env) error {
			return errors.Join(env.Reject("f line 1", "why", []byte("<a>")), env.Reject("f line 2", "why", []byte{0xff}))
		},
	})
	run := plan(t, "stages: {a: {}, count: {}}", pipeline.Options{Until: "a", Dir: "run", Pins: map[string]json.RawMessage{"a": []byte(`"old"`), "count": []byte("1")}}, kind)
	if pins := fmt.Sprintf("%s", run.Pins()); pinned != "old" || pins != `map[a:"new" count:1]` {
		t.Error(pinned, pins)
	}
	err := run.Start(t.Context())
	got, _ := os.ReadFile("run/skipped/a.jsonl")
	want := `{"place":"f line 1","reason":"why","record":"<a>"}` + "\n" + `{"place":"f line 2","reason":"why","record_base64":"/w=="}` + "\n"
	if err != nil || string(got) != want || run.Stats()[0].Facts[0] != (pipeline.Fact{Name: "skipped", Value: int64(2)}) {
		t.Errorf("%v\n%s%v", err, got, run.Stats())
	}
}
