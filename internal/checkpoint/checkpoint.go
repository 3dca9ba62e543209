// Package checkpoint keeps the step-N folders of a run: committing, finding and pruning them. It
// stores the run's position beside the trainer's files, and knows nothing of what those hold.
package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/sealed"
)

// Format is the version of the manifest.
const Format = 1

const (
	manifestName = "flow.json"
	prefix       = "step-"
)

// State is where a run stood, apart from its weights and optimizer.
type State struct {
	// Step is the number of batches trained on, and so the index of the next.
	Step   int   `json:"step"`
	Tokens int64 `json:"tokens"`
	// ScheduleSteps is the schedule's length, fixed at the run's first start.
	ScheduleSteps int `json:"schedule_steps"`
	// Batches is the key of the data and its order.
	Batches string `json:"batches"`
	// Ended is why a stage ended the run before its last step.
	Ended string `json:"ended,omitempty"`
	// MetricsBytes is the length of metrics.jsonl at this point.
	MetricsBytes int64 `json:"metrics_bytes"`
	// Stages holds what each stage keeps across a resume.
	Stages map[string]json.RawMessage `json:"stages"`
}

type manifest struct {
	State State    `json:"state"`
	Files []string `json:"files"`
}

// Root returns the folder that holds a run's checkpoints.
func Root(run string) string { return filepath.Join(run, "checkpoints") }

// Path returns the folder of one checkpoint.
func Path(run string, step int) string { return filepath.Join(Root(run), prefix+strconv.Itoa(step)) }

// Steps lists a run's checkpoints, oldest first, sound or not.
func Steps(run string) (steps []int) {
	entries, _ := os.ReadDir(Root(run))
	for _, e := range entries {
		step, err := strconv.Atoi(strings.TrimPrefix(e.Name(), prefix))
		if err == nil && e.Name() == prefix+strconv.Itoa(step) {
			steps = append(steps, step)
		}
	}
	slices.Sort(steps)
	return steps
}

// Read returns the state in a checkpoint's folder.
func Read(dir string) (State, error) {
	m, err := readManifest(dir)
	return m.State, err
}

func readManifest(dir string) (m manifest, err error) {
	err = sealed.Read(filepath.Join(dir, manifestName), Format, &m)
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("%s is %w, or no checkpoint: it has no %s", dir, sealed.ErrDamaged, manifestName)
	}
	return m, err
}

// Latest returns the folder of the newest sound checkpoint, or "" if the run has none at all.
// verify checks the trainer's files, and wraps sealed.ErrDamaged if they are damaged. Newer
// checkpoints that are damaged are set aside under another name, and reported to notice.
func Latest(run string, verify func(dir string) error, notice func(string)) (string, State, error) {
	var damaged []string
	var faults []error
	for _, step := range slices.Backward(Steps(run)) {
		dir := Path(run, step)
		state, err := Read(dir)
		if err == nil {
			err = verify(dir)
		}
		if errors.Is(err, sealed.ErrDamaged) {
			damaged, faults = append(damaged, dir), append(faults, err)
			continue
		}
		for i := 0; i < len(damaged) && err == nil; i++ {
			var aside string
			aside, err = setAside(damaged[i])
			notice(fmt.Sprintf("%v; it is now %s, and the run goes on from step %d", faults[i], aside, step))
		}
		return dir, state, err
	}
	if len(faults) > 0 {
		faults = append(faults, fmt.Errorf("no checkpoint of the run is sound; restore one, or remove %s to start again", Root(run)))
	}
	return "", State{}, errors.Join(faults...)
}

func setAside(dir string) (string, error) {
	for n := 1; ; n++ {
		aside := fmt.Sprintf("%s.damaged-%d", dir, n)
		if _, err := os.Lstat(aside); err != nil {
			return aside, atomicfile.Rename(dir, aside)
		}
	}
}

// Commit has fill write a folder under a temporary name, adds the manifest, and renames it.
func Commit(run string, state State, fill func(dir string) error) error {
	dir := Path(run, state.Step)
	return atomicfile.WriteDir(dir, func(temp string) error {
		if err := fill(temp); err != nil {
			return err
		}
		files, err := fileNames(temp)
		if err != nil {
			return err
		}
		return sealed.Write(filepath.Join(temp, manifestName), Format, manifest{state, files})
	})
}

// Update replaces the state of a checkpoint whose weights stay as they are.
func Update(run string, state State) error {
	dir := Path(run, state.Step)
	m, err := readManifest(dir)
	if err != nil {
		return err
	}
	return sealed.Write(filepath.Join(dir, manifestName), Format, manifest{state, m.Files})
}

// Prune removes all but the newest keep checkpoints, and spares the one at step best. It leaves
// alone any folder with a file that flow did not write.
func Prune(run string, keep, best int) error {
	steps := Steps(run)
	for _, step := range steps[:max(0, len(steps)-keep)] {
		dir := Path(run, step)
		m, err := readManifest(dir)
		if step == best || err != nil {
			continue
		}
		if files, err := fileNames(dir); err != nil || slices.ContainsFunc(files, func(f string) bool { return !slices.Contains(m.Files, f) }) {
			continue
		}
		if err := atomicfile.RemoveDir(dir); err != nil {
			return err
		}
	}
	return nil
}

func fileNames(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if e.Name() != manifestName && !atomicfile.IsTemp(e.Name()) {
			names = append(names, e.Name())
		}
	}
	return names, err
}
