// Package repro compares two run folders bit for bit, and names the first difference.
package repro

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/flow/flow/formats/safetensors"
	"github.com/flow/flow/internal/checkpoint"
	"github.com/flow/flow/internal/metrics"
)

// Result says what was compared. Difference is empty if the runs are identical.
type Result struct {
	Identical  bool   `json:"identical"`
	Difference string `json:"difference,omitempty"`
	Lines      int    `json:"metrics_lines"`
	Tensors    int    `json:"tensors"`
}

// Compare goes through the metrics in order, apart from speeds and memory, and then through every
// tensor of the last checkpoint.
func Compare(a, b string) (r Result, err error) {
	if err = r.compareMetrics(a, b); err == nil && r.Difference == "" {
		err = r.compareTensors(a, b)
	}
	r.Identical = err == nil && r.Difference == ""
	return r, err
}

func (r *Result) compareMetrics(a, b string) error {
	first, errA := readMetrics(a)
	second, errB := readMetrics(b)
	if err := errors.Join(errA, errB); err != nil {
		return err
	}
	for ; r.Lines < min(len(first), len(second)); r.Lines++ {
		x, y := first[r.Lines], second[r.Lines]
		// The loss comes first, as the figure from which the others follow.
		for _, name := range slices.Concat([]string{"step", "loss"}, slices.Sorted(maps.Keys(x)), slices.Sorted(maps.Keys(y))) {
			measured := strings.HasSuffix(name, "_per_s") || strings.HasSuffix(name, "_memory_bytes")
			if !measured && !reflect.DeepEqual(x[name], y[name]) {
				r.Difference = fmt.Sprintf("%s at step %v is %v in the first run and %v in the second", name, x["step"], x[name], y[name])
				return nil
			}
		}
	}
	if len(first) != len(second) {
		r.Difference = fmt.Sprintf("the first run logged %d lines and the second %d", len(first), len(second))
	}
	return nil
}

func readMetrics(run string) (lines []map[string]any, err error) {
	data, err := os.ReadFile(filepath.Join(run, metrics.FileName))
	for line := range bytes.Lines(data) {
		var values map[string]any
		if err := json.Unmarshal(line, &values); err != nil {
			return nil, fmt.Errorf("%s line %d: %w", filepath.Join(run, metrics.FileName), len(lines)+1, err)
		}
		lines = append(lines, values)
	}
	return lines, err
}

func (r *Result) compareTensors(a, b string) error {
	first, errA := hashTensors(a)
	second, errB := hashTensors(b)
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(first)), slices.Sorted(maps.Keys(second))) {
		if first[name] != second[name] {
			r.Difference = "the last checkpoints differ in " + name
			break
		}
	}
	r.Tensors = len(first)
	return errors.Join(errA, errB)
}

func hashTensors(run string) (map[string]xxh3.Uint128, error) {
	steps := checkpoint.Steps(run)
	if len(steps) == 0 {
		return nil, fmt.Errorf("%s has no checkpoint", run)
	}
	dir := checkpoint.Path(run, steps[len(steps)-1])
	entries, err := os.ReadDir(dir)
	hashes := map[string]xxh3.Uint128{}
	for _, e := range entries {
		if err == nil && filepath.Ext(e.Name()) == ".safetensors" {
			err = hashFile(filepath.Join(dir, e.Name()), hashes)
		}
	}
	return hashes, err
}

func hashFile(path string, hashes map[string]xxh3.Uint128) error {
	file, err := safetensors.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for _, t := range file.Tensors() {
		data, err := file.Data(t.Name)
		if err != nil {
			return err
		}
		hash := xxh3.New()
		if _, err := io.Copy(hash, data); err != nil {
			return err
		}
		hashes[filepath.Base(path)+": "+t.Name] = hash.Sum128()
	}
	return nil
}
