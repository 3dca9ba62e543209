package cmd

import (
	"cmp"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/flow/flow/internal/atomicfile"
)

// maxSpans bounds the trace of a long run, which keeps its beginning.
const maxSpans = 1_000_000

// tracer collects a run's spans for a file in the Chrome trace format.
type tracer struct {
	began time.Time
	mu    sync.Mutex
	spans []span
}

type span struct {
	stage, name string
	start, end  time.Duration
}

type traceEvent struct {
	Name    string            `json:"name"`
	Phase   string            `json:"ph"`
	Start   float64           `json:"ts"`
	Length  float64           `json:"dur,omitempty"`
	Process int               `json:"pid"`
	Thread  int               `json:"tid"`
	Args    map[string]string `json:"args,omitempty"`
}

func newTracer() *tracer { return &tracer{began: time.Now()} }

func (t *tracer) add(stage, name string, start time.Time, length time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.spans) < maxSpans || name == "running" {
		at := start.Sub(t.began)
		t.spans = append(t.spans, span{stage, name, at, at + length})
	}
}

// events shows each stage as a process. Spans on one track must nest, so those of parallel workers
// go to the first track where they do.
func (t *tracer) events() (events []traceEvent) {
	slices.SortStableFunc(t.spans, func(a, b span) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end)) })
	type process struct {
		id     int
		tracks [][]time.Duration // the ends of each track's open spans, outermost first
	}
	processes := map[string]*process{}
	for _, s := range t.spans {
		p := processes[s.stage]
		if p == nil {
			p = &process{id: len(processes) + 1}
			processes[s.stage] = p
			events = append(events, traceEvent{Name: "process_name", Phase: "M", Process: p.id, Args: map[string]string{"name": s.stage}})
		}
		track := 0
		for ; track < len(p.tracks); track++ {
			open := slices.DeleteFunc(p.tracks[track], func(end time.Duration) bool { return end <= s.start })
			if p.tracks[track] = open; len(open) == 0 || s.end <= open[len(open)-1] {
				break
			}
		}
		if track == len(p.tracks) {
			p.tracks = append(p.tracks, nil)
		}
		p.tracks[track] = append(p.tracks[track], s.end)
		events = append(events, traceEvent{Name: s.name, Phase: "X", Start: float64(s.start) / 1e3, Length: float64(max(s.end-s.start, 1)) / 1e3, Process: p.id, Thread: track + 1})
	}
	return events
}

func (t *tracer) write(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		return json.NewEncoder(w).Encode(map[string]any{"traceEvents": t.events()})
	})
}
