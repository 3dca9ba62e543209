// Package rundir owns a run folder's record: who may use the folder, what the run started with, and
// whether a changed graph may go on in it. It knows settings only as text.
package rundir

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/checkpoint"
	"github.com/flow/flow/internal/dirlock"
	"github.com/flow/flow/internal/metrics"
	"github.com/flow/flow/internal/sealed"
	"github.com/flow/flow/pipeline"
)

// Format is the version of run.json.
const Format = 1

// The names in a run folder.
const (
	recordName = "run.json"
	graphName  = "graph.yaml"
	// ModelName is the folder of the result.
	ModelName = "model"
)

// The states of a run. One that was killed still says Running.
const (
	Running  = "running"
	Stopped  = "stopped"
	Failed   = "failed"
	Finished = "finished"
)

type settings = map[string]map[string]string

// Record is the content of run.json.
type Record struct {
	Format   int    `json:"format"`
	Name     string `json:"name"`
	State    string `json:"state"`
	Error    string `json:"error,omitempty"`
	Training bool   `json:"training"`

	Started  time.Time `json:"started"`
	Updated  time.Time `json:"updated"`
	Versions Versions  `json:"versions"`

	// Settings has each stage's keys that differ from their defaults, and Fixed those of them that
	// may not change on a resume.
	Settings settings `json:"settings"`
	Fixed    settings `json:"fixed_settings"`
	// Pins has the cache keys and hub commits that the run goes on with.
	Pins map[string]json.RawMessage `json:"pins"`
	// Facts has what each stage reported, such as the device and the last loss.
	Facts map[string]map[string]any `json:"facts"`
}

// Folder is a run folder with its record.
type Folder struct {
	Dir string
	Record
	// Exists is false until the record is first saved.
	Exists bool
}

// Read looks at a folder without changing it.
func Read(dir string) (*Folder, error) {
	f := &Folder{Dir: dir}
	path := filepath.Join(dir, recordName)
	data, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return f, nil
	} else if err != nil {
		return nil, err
	}
	err = json.Unmarshal(data, &f.Record)
	if f.Format > Format {
		return nil, sealed.Newer(path, f.Format, Format)
	} else if err != nil || f.Format < 1 {
		return nil, fmt.Errorf("%s is damaged, or not flow's; choose another folder with --dir, and carry a checkpoint over with --from", path)
	}
	f.Exists = true
	return f, nil
}

// Lock creates a training run's folder and keeps other runs out of it. unlock removes the folder
// again if nothing was written there.
func Lock(dir string) (unlock func(), err error) {
	_, absent := os.Stat(dir)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, fmt.Errorf("cannot make the run folder: %w; choose another with --dir", err)
	}
	release, err := dirlock.Try(dir)
	if errors.Is(err, dirlock.ErrHeld) {
		return nil, fmt.Errorf("another flow is running in %s; wait for it, or choose another folder with --dir", dir)
	} else if err != nil {
		return nil, err
	}
	atomicfile.Sweep(dir)
	atomicfile.Sweep(checkpoint.Root(dir))
	return func() {
		if absent != nil {
			_ = os.Remove(dir)
		}
		release()
	}, nil
}

// HasWork reports whether the folder holds training that starting over would lose.
func (f *Folder) HasWork() bool {
	return f.Training && (f.State == Finished || len(checkpoint.Steps(f.Dir)) > 0)
}

// Unchanged reports whether the graph is the one that the folder last ran.
func (f *Folder) Unchanged(g *pipeline.Graph) bool {
	return reflect.DeepEqual(f.Settings, g.Settings(true))
}

// Admit returns a *pipeline.GraphError unless the graph may run in the folder.
func (f *Folder) Admit(g *pipeline.Graph) error {
	refuse := func(lines ...string) error { return &pipeline.GraphError{Problems: lines} }
	if !f.Exists {
		for _, name := range []string{graphName, metrics.FileName, ModelName, filepath.Base(checkpoint.Root(""))} {
			if _, err := os.Lstat(filepath.Join(f.Dir, name)); err == nil {
				return refuse(fmt.Sprintf("%s holds %s but is no run folder (it has no %s); choose another with --dir", f.Dir, name, recordName))
			}
		}
	}
	if !f.HasWork() {
		return nil
	}
	changes := differences(f.Fixed, g.Settings(false))
	if len(g.Stages("step")) == 0 {
		changes = append(changes, "  the step is gone")
	}
	if len(changes) == 0 {
		return nil
	}
	advice := "Undo that, or start a new run with --dir FOLDER"
	if steps := checkpoint.Steps(f.Dir); len(steps) > 0 {
		advice += ", adding --from " + checkpoint.Path(f.Dir, steps[len(steps)-1]) + " to go on from this one's state"
	}
	return refuse(slices.Concat([]string{f.Dir + " holds a run of another graph:"}, changes, []string{advice + "."})...)
}

// differences compares the stages that both graphs have. One that was added or removed matters only
// if it changes another's input, and shows there.
func differences(old, now settings) (changes []string) {
	shown := func(keys map[string]string, key string) string {
		if value, set := keys[key]; set {
			return value
		}
		return "the default"
	}
	for _, stage := range slices.Sorted(maps.Keys(old)) {
		if now[stage] == nil {
			if old[stage]["use"] == "step" {
				changes = append(changes, "  the stage "+stage+" is gone")
			}
			continue
		}
		keys := maps.Clone(old[stage])
		maps.Copy(keys, now[stage])
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if was, is := shown(old[stage], key), shown(now[stage], key); was != is {
				changes = append(changes, fmt.Sprintf("  %s was %s, now %s", strings.TrimPrefix(stage+"."+key, "."), was, is))
			}
		}
	}
	return changes
}

// Begin records the graph and its pins before any stage starts.
func (f *Folder) Begin(g *pipeline.Graph, run *pipeline.Run, training bool) error {
	if !f.HasWork() {
		f.Started = time.Now().UTC()
	}
	f.Format, f.Name, f.Training, f.Versions = Format, g.Name, training, currentVersions()
	f.Settings, f.Fixed, f.Pins = g.Settings(true), g.Settings(false), run.Pins()
	resolved, err := g.YAML()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(f.Dir, 0o777); err != nil {
		return fmt.Errorf("cannot make the run folder: %w; choose another with --dir", err)
	}
	if err := f.Save(run, Running, ""); err != nil {
		return err
	}
	if training {
		if err := register(f.Dir); err != nil {
			return err
		}
	}
	return atomicfile.WriteBytes(filepath.Join(f.Dir, graphName), resolved)
}

// Save writes the record with the run's state and its stages' latest facts.
func (f *Folder) Save(run *pipeline.Run, state, failure string) error {
	f.State, f.Error, f.Updated, f.Facts = state, failure, time.Now().UTC(), map[string]map[string]any{}
	for _, s := range run.Stats() {
		for _, fact := range s.Facts {
			if f.Facts[s.Name] == nil {
				f.Facts[s.Name] = map[string]any{}
			}
			f.Facts[s.Name][fact.Name] = fact.Value
		}
	}
	return atomicfile.WriteJSON(filepath.Join(f.Dir, recordName), f.Record)
}
