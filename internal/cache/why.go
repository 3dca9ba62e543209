package cache

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/pipeline"
)

// Folders lists the finished caches under Root.
func Folders() (dirs []string, err error) {
	root, err := Root()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(root)
	if os.IsNotExist(err) {
		return nil, nil
	}
	for _, e := range entries {
		dir := filepath.Join(root, e.Name())
		if _, err := os.Stat(filepath.Join(dir, manifestName)); err == nil && !atomicfile.IsTemp(e.Name()) {
			dirs = append(dirs, dir)
		}
	}
	return dirs, err
}

// Why says why the target is not built, by comparing it with the cache in its folder, or else with
// the most similar one that a stage of the same name wrote.
func (t *Target) Why(stage string) []string {
	if c, err := Open(t.Dir); err == nil {
		return Differences(c.Lineage, t.Lineage)
	}
	for _, dir := range t.builds() {
		if parts := readLedger(dir); len(parts) > 0 && slices.Contains(t.partKeys, parts[0].Key) {
			return []string{"its build has not finished"}
		}
	}
	var nearest *Cache
	var fewest []string
	dirs, _ := Folders()
	for _, dir := range dirs {
		c, err := Open(dir)
		if err != nil || c.Stage != stage {
			continue
		}
		changes := Differences(c.Lineage, t.Lineage)
		if nearest == nil || len(changes) < len(fewest) || len(changes) == len(fewest) && c.LastUsed().After(nearest.LastUsed()) {
			nearest, fewest = c, changes
		}
	}
	if nearest == nil {
		return []string{"it has not been built before"}
	} else if len(fewest) == 0 {
		return []string{"its folder is new; the shards of " + nearest.Dir + " are reused"}
	}
	return fewest
}

// Differences names, a line each, what changed between two lineages.
func Differences(old, now pipeline.Lineage) []string {
	changes := append(lineChanges(old.Lines, now.Lines), partChanges(old.Parts, now.Parts)...)
	if len(changes) == 0 && old.Hash() != now.Hash() {
		changes = []string{"the order of the files or of the stages changed"}
	}
	return changes
}

func lineChanges(old, now []string) (changes []string) {
	gone := slices.Clone(old)
	var added []string
	for _, line := range now {
		if i := slices.Index(gone, line); i >= 0 {
			gone = slices.Delete(gone, i, i+1)
		} else {
			added = append(added, line)
		}
	}
	absent := func(label string) string {
		if strings.Contains(label, ".") {
			return "the default"
		}
		return "absent"
	}
	for _, line := range added {
		label, value, _ := strings.Cut(line, " = ")
		was := absent(label)
		if i := slices.IndexFunc(gone, func(g string) bool { return strings.HasPrefix(g, label+" = ") }); i >= 0 {
			was, gone = gone[i][len(label)+3:], slices.Delete(gone, i, i+1)
		}
		changes = append(changes, fmt.Sprintf("%s was %s, now %s", label, was, value))
	}
	for _, line := range gone {
		label, value, _ := strings.Cut(line, " = ")
		changes = append(changes, fmt.Sprintf("%s was %s, now %s", label, value, absent(label)))
	}
	return changes
}

// partChanges goes by content first, so that a file that only moved is not a change.
func partChanges(old, now []pipeline.Part) (changes []string) {
	unmatched := func(parts, others []pipeline.Part) (names []string, set map[string]bool) {
		contents := map[string]int{}
		for _, p := range others {
			contents[p.Content]++
		}
		set = map[string]bool{}
		for _, p := range parts {
			if contents[p.Content]--; contents[p.Content] < 0 {
				names, set[p.Name] = append(names, p.Name), true
			}
		}
		return names, set
	}
	gone, wasThere := unmatched(old, now)
	added, isThere := unmatched(now, old)
	for _, name := range added {
		if wasThere[name] {
			changes = append(changes, name+" changed")
		} else {
			changes = append(changes, name+" is new")
		}
	}
	for _, name := range gone {
		if !isThere[name] {
			changes = append(changes, name+" is gone")
		}
	}
	return changes
}
