package libtorch

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
)

const oldestMinor = 11 // of major version 2

var versionLine = regexp.MustCompile(`(?m)^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) +(\d+)`)

// inspect describes the libtorch in a libtorch folder, a conda prefix, a torch package folder, or
// a folder or Python environment that holds such a package.
func inspect(root string) (Install, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return Install{}, err
	}
	if !exists(root) {
		return Install{}, fmt.Errorf("%s does not exist", root)
	}
	dirs := append([]string{root, filepath.Join(root, "torch")}, torchPackages(root)...)
	for _, dir := range dirs {
		core := filepath.Join(dir, "lib", shared("torch_cpu"))
		if !exists(core) {
			continue
		}
		// conda's torch package only links to the libraries in its prefix, beside the headers.
		if target, err := filepath.EvalSymlinks(core); err == nil && !exists(filepath.Join(dir, "include", "c10")) {
			dir = filepath.Dir(filepath.Dir(target))
		}
		return describe(dir)
	}
	return Install{}, fmt.Errorf("%s holds no lib/%s, so it is not a libtorch folder, a conda prefix or a torch package", root, shared("torch_cpu"))
}

func describe(dir string) (Install, error) {
	include := filepath.Join(dir, "include")
	api := filepath.Join(include, "torch", "csrc", "api", "include")
	for _, header := range []string{filepath.Join(include, "torch", "headeronly", "version.h"), filepath.Join(api, "torch", "version.h")} {
		text, err := os.ReadFile(header)
		if err != nil {
			continue
		}
		v := map[string]int{}
		for _, m := range versionLine.FindAllSubmatch(text, -1) {
			v[string(m[1])], _ = strconv.Atoi(string(m[2]))
		}
		if len(v) < 3 {
			continue
		}
		version := fmt.Sprintf("%d.%d.%d", v["MAJOR"], v["MINOR"], v["PATCH"])
		if v["MAJOR"] < 2 || v["MAJOR"] == 2 && v["MINOR"] < oldestMinor {
			return Install{}, fmt.Errorf("%s is libtorch %s, and flow needs 2.%d or later", dir, version, oldestMinor)
		}
		lib := filepath.Join(dir, "lib")
		return Install{Version: version, Include: []string{include, api}, Lib: lib, CUDA: exists(filepath.Join(lib, shared("torch_cuda")))}, nil
	}
	return Install{}, fmt.Errorf("%s has libtorch's libraries but not its headers (include/torch)", dir)
}

func shared(name string) string {
	if runtime.GOOS == "darwin" {
		return "lib" + name + ".dylib"
	}
	return "lib" + name + ".so"
}
