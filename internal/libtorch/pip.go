package libtorch

import (
	"context"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// pip is the command line that starts pip.
type pip []string

func findPip(ctx context.Context) (pip, bool) {
	for _, p := range []pip{{"pip3"}, {"pip"}, {"python3", "-m", "pip"}, {"python", "-m", "pip"}} {
		if command(ctx, nil, slices.Concat(p, []string{"--version"})...) == nil {
			return p, true
		}
	}
	return nil, false
}

// install unpacks PyTorch's wheel and only those of its dependencies that hold libraries which
// will be loaded. PyPI's Linux wheel is a CUDA build, but its CPU half loads without the rest.
func (p pip) install(ctx context.Context, dir string, cuda bool) error {
	if err := p.unpack(ctx, dir, "--no-deps", "torch=="+Pinned); err != nil {
		return err
	}
	if runtime.GOOS == "linux" {
		wanted, err := cudaRequirements(dir)
		if err != nil {
			return err
		}
		if !cuda {
			needed, err := imports(filepath.Join(dir, "torch", "lib", shared("torch_cpu")))
			if err != nil {
				return err
			}
			wanted = narrow(wanted, needed)
		}
		if len(wanted) > 0 {
			if err := p.unpack(ctx, dir, wanted...); err != nil {
				return err
			}
		}
	}
	return prune(dir, cuda)
}

func (p pip) unpack(ctx context.Context, dir string, args ...string) error {
	// pip's gigabytes of temporary files go where a killed install's are swept, not in a small /tmp.
	temp := filepath.Join(dir, "tmp")
	if err := os.MkdirAll(temp, 0o777); err != nil {
		return err
	}
	env := []string{"TMPDIR=" + temp, "PIP_REQUIRE_VIRTUALENV=0", "PIP_USER=0", "PIP_DISABLE_PIP_VERSION_CHECK=1"}
	// No Python code of the wheel is ever run, so it need not fit the interpreter at hand.
	flags := []string{"install", "--quiet", "--no-input", "--no-compile", "--only-binary=:all:", "--python-version=3.12", "--target", dir}
	return command(ctx, env, slices.Concat(p, flags, args)...)
}

var (
	cudaRequirement = regexp.MustCompile(`(?m)^Requires-Dist: ((?:nvidia-|cuda-toolkit).*?)\r?$`)
	toolkitExtras   = regexp.MustCompile(`^cuda-toolkit\[.*?\]`)
	cudaLibrary     = regexp.MustCompile(`^lib((?:cu|nv|nccl)\w*)\.so`)
)

// cudaRequirements returns the wheel's own pins of NVIDIA's libraries.
func cudaRequirements(dir string) ([]string, error) {
	found, _ := fs.Glob(os.DirFS(dir), "torch-*.dist-info/METADATA")
	if len(found) == 0 {
		return nil, fmt.Errorf("it left no torch package in %s", dir)
	}
	metadata, err := os.ReadFile(filepath.Join(dir, found[0]))
	var requirements []string
	for _, m := range cudaRequirement.FindAllSubmatch(metadata, -1) {
		requirements = append(requirements, string(m[1]))
	}
	return requirements, err
}

func imports(library string) ([]string, error) {
	f, err := elf.Open(library)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", library, err)
	}
	defer func() { _ = f.Close() }()
	return f.ImportedLibraries()
}

// narrow cuts requirements down to the parts of the toolkit that hold the needed libraries. If one
// of them is no part of the toolkit, it keeps them all.
func narrow(requirements, needed []string) []string {
	var extras []string
	for _, library := range needed {
		if m := cudaLibrary.FindStringSubmatch(library); m != nil {
			extras = append(extras, strings.ToLower(m[1]))
		}
	}
	if len(extras) == 0 {
		return nil
	}
	for _, r := range requirements {
		head := toolkitExtras.FindString(r)
		offered := strings.FieldsFunc(head, func(c rune) bool { return strings.ContainsRune("[], ", c) })
		if !slices.ContainsFunc(extras, func(e string) bool { return !slices.Contains(offered, e) }) {
			return []string{"cuda-toolkit[" + strings.Join(extras, ",") + "]" + r[len(head):]}
		}
	}
	return requirements
}

// prune removes the Python half, and on a CPU install the libraries that could not load.
func prune(dir string, cuda bool) error {
	unwanted := []string{"tmp", "bin", "functorch", "torchgen", "torch/lib/libtorch_python.*"}
	if !cuda && exists(filepath.Join(dir, "torch", "lib", shared("torch_cuda"))) {
		unwanted = append(unwanted, "torch/lib/*cuda*", "torch/lib/*nvshmem*", "torch/lib/*nvrtc*", "torch/lib/libtorch.so", "torch/lib/libtorch_global_deps.so")
	}
	entries, err := os.ReadDir(filepath.Join(dir, "torch"))
	if err != nil {
		return err
	}
	for _, e := range entries {
		if !slices.Contains([]string{"lib", "include", ".dylibs"}, e.Name()) {
			unwanted = append(unwanted, "torch/"+e.Name())
		}
	}
	for _, pattern := range unwanted {
		matches, _ := fs.Glob(os.DirFS(dir), pattern)
		for _, m := range matches {
			if err := os.RemoveAll(filepath.Join(dir, m)); err != nil {
				return err
			}
		}
	}
	return nil
}
