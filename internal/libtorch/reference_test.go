//go:build reference

package libtorch

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// program needs only the smallest of libtorch's headers, but loads all of torch_cpu.
const program = `#include <ATen/Version.h>
#include <cstdio>
int main() { std::puts(at::show_config().c_str()); }
`

// TestRealInstall installs with each package manager alone on PATH, and runs a program on the result.
func TestRealInstall(t *testing.T) {
	path := os.Getenv("PATH")
	for _, name := range []string{"micromamba", "pip3"} {
		t.Run(name, func(t *testing.T) {
			tool, err := exec.LookPath(name)
			if err != nil {
				t.Fatal(err)
			}
			m := bare(t)
			m.write(filepath.Join(m.bin, name), fmt.Sprintf("#!/bin/sh\nPATH='%s' exec '%s' \"$@\"\n", path, tool))
			found := m.find(Options{})
			if found.Version != Pinned || found.CUDA || found.Origin != originOwn {
				t.Fatalf("found %+v", found)
			}
			t.Setenv("PATH", path)
			source, binary := filepath.Join(m.bin, "main.cpp"), filepath.Join(m.bin, "main")
			m.write(source, program)
			// The libraries' own needs are met at run time, through their own search paths.
			build := exec.Command("c++", "-std=c++20", "-I"+found.Include[0], source, "-o", binary, "-L"+found.Lib,
				"-Wl,-rpath,"+found.Lib, "-Wl,--allow-shlib-undefined", "-ltorch_cpu", "-lc10")
			if out, err := build.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			if out, err := exec.Command(binary).CombinedOutput(); err != nil || !strings.Contains(string(out), "TORCH_VERSION="+Pinned) {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
}
