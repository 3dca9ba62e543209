package cmd

import (
	"maps"
	"slices"
	"time"

	"github.com/flow/flow/internal/display"
	"github.com/flow/flow/internal/rundir"
	"github.com/flow/flow/pipeline"
)

// report is what run, check and eval print, and with --json its very shape.
type report struct {
	State   string  `json:"state,omitempty"`
	Dir     string  `json:"dir,omitempty"`
	Seconds float64 `json:"seconds,omitempty"`
	Trace   string  `json:"trace,omitempty"`
	// MemoryBytes is check's estimate of the peak memory of training.
	MemoryBytes int64         `json:"memory_bytes,omitempty"`
	Stages      []stageReport `json:"stages"`
}

type stageReport struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	// Runs is false for a stage that a cache makes needless.
	Runs    bool           `json:"runs"`
	Busy    float64        `json:"busy_seconds,omitempty"`
	Starved float64        `json:"starved_seconds,omitempty"`
	Blocked float64        `json:"blocked_seconds,omitempty"`
	Facts   map[string]any `json:"facts"`

	ordered []pipeline.Fact
}

func newReport(run *pipeline.Run) (r report) {
	for _, s := range run.Stats() {
		stage := stageReport{s.Name, s.Kind, s.Runs, s.Busy.Seconds(), s.Starved.Seconds(), s.Blocked.Seconds(), map[string]any{}, s.Facts}
		for _, f := range s.Facts {
			stage.Facts[f.Name] = f.Value
		}
		r.Stages = append(r.Stages, stage)
	}
	return r
}

// finishedReport tells of a run that had finished before, from its record.
func finishedReport(folder *rundir.Folder) report {
	r := report{State: folder.State, Dir: folder.Dir}
	for _, name := range slices.Sorted(maps.Keys(folder.Facts)) {
		r.Stages = append(r.Stages, stageReport{Name: name, Kind: folder.Settings[name]["use"], Facts: folder.Facts[name]})
	}
	return r
}

// phrases words the stage's facts, apart from the named ones.
func (s stageReport) phrases(without ...string) (phrases []string) {
	for _, f := range s.ordered {
		if !slices.Contains(without, f.Name) {
			phrases = append(phrases, display.Fact(f))
		}
	}
	return phrases
}

func seconds(s float64) string { return display.Duration(time.Duration(s * float64(time.Second))) }

// headlines are the facts that the summary words in sentences of their own.
var headlines = []string{"perplexity", "perplexity_before", "before", "after", "model", "model_is", "ended_early", "cached", "why",
	"estimated_memory_bytes", "estimated_checkpoint_memory_bytes"}

func (a *app) printSummary(r report) error {
	if a.json {
		return a.printJSON(r)
	}
	if r.State == rundir.Stopped {
		for _, s := range r.Stages {
			if dir, ok := s.Facts["checkpoint"]; ok {
				a.say("Saved %s.", dir)
			}
		}
		a.say("Stopped after %s. Run the same command to go on.", seconds(r.Seconds))
		return nil
	}
	var rows [][]string
	var slowest stageReport
	for _, s := range r.Stages {
		state := seconds(s.Busy)
		if s.Facts["cached"] == true {
			state = "hit"
		}
		if s.Runs {
			rows = append(rows, display.Wrapped([]string{s.Name, state}, s.phrases(headlines...))...)
		}
		if s.Busy > slowest.Busy {
			slowest = s
		}
	}
	display.Table(a.stdout, rows)
	a.say("")
	for _, s := range r.Stages {
		a.printHeadlines(s)
	}
	if r.Trace != "" {
		a.say("The trace is in %s; open it in Perfetto.", r.Trace)
	}
	if slowest.Busy > r.Seconds/10 {
		a.say("Done in %s; the slowest stage was %s.", seconds(r.Seconds), slowest.Name)
	} else {
		a.say("Done in %s.", seconds(r.Seconds))
	}
	return nil
}

func (a *app) printHeadlines(s stageReport) {
	if why, ok := s.Facts["ended_early"]; ok {
		a.say("The run ended early: %s.", why)
	}
	if before, ok := s.Facts["perplexity_before"]; ok {
		a.say("Validation perplexity (%s): %.2f before, %.2f after.", s.Name, before, s.Facts["perplexity"])
	} else if now, ok := s.Facts["perplexity"]; ok {
		a.say("Validation perplexity (%s): %.2f.", s.Name, now)
	}
	before, _ := s.Facts["before"].([]string)
	after, _ := s.Facts["after"].([]string)
	if len(before) > 0 && len(after) > 0 {
		a.say("Sample before: %q\nSample after:  %q", before[0], after[0])
	}
	if dir, ok := s.Facts["model"]; ok {
		a.say("The model is in %s: %s.", dir, s.Facts["model_is"])
	}
}
