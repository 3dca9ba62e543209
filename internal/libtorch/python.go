package libtorch

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

var pythons = []string{"python3", "python"}

// pythonRoots lists the places where the user's Python keeps a PyTorch, by looking at files alone.
func pythonRoots() []string {
	var roots []string
	for _, dir := range filepath.SplitList(os.Getenv("PYTHONPATH")) {
		if dir != "" && exists(filepath.Join(dir, "torch", "lib")) {
			roots = append(roots, filepath.Join(dir, "torch"))
		}
	}
	prefixes := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	for _, name := range pythons {
		if path, err := exec.LookPath(name); err == nil {
			prefixes = append(prefixes, filepath.Dir(filepath.Dir(path)))
		}
	}
	for _, prefix := range prefixes {
		if prefix == "" {
			continue
		}
		if exists(filepath.Join(prefix, "lib", shared("torch_cpu"))) {
			roots = append(roots, prefix)
		}
		roots = append(roots, torchPackages(prefix)...)
	}
	return roots
}

// torchPackages lists the torch packages of the Python environment at prefix.
func torchPackages(prefix string) []string {
	// Through a DirFS, so that a bracket in prefix is no pattern.
	found, _ := fs.Glob(os.DirFS(prefix), "lib*/python3*/*-packages/torch/lib")
	for i, lib := range found {
		found[i] = filepath.Join(prefix, filepath.Dir(lib))
	}
	return found
}

// locate prints torch's folder without importing it. The working folder is taken off the path, so
// that nothing in it is run.
const locate = `import sys
sys.path = [p for p in sys.path if p]
import importlib.util
print(importlib.util.find_spec("torch").submodule_search_locations[0])`

// askPython finds a PyTorch that only the interpreter knows of: behind a pyenv shim, a .pth file
// or the user's own site folder.
func askPython(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var roots []string
	for _, name := range pythons {
		cmd := exec.CommandContext(ctx, name, "-c", locate)
		cmd.WaitDelay = time.Second
		if out, err := cmd.Output(); err == nil && len(out) > 0 {
			roots = append(roots, strings.TrimSpace(string(out)))
		}
	}
	return slices.Compact(roots)
}
