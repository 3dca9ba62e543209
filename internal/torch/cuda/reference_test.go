//go:build reference && linux

package cuda

import (
	"bytes"
	"cmp"
	"debug/elf"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// NVRTC needs no GPU. It comes with PyPI's PyTorch.
func TestNVRTCCompilesTheKernels(t *testing.T) {
	const find = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0] + '/lib', end='')"
	lib, err := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("FLOW_TEST_PYTHON"), "python3"), "-c", find).Output()
	if err != nil {
		t.Fatal(err)
	}
	cache := t.TempDir()
	for _, capability := range []int{75, 80, 90, 100, 90} {
		image, err := Compile(t.Context(), string(lib), cache, capability)
		if err != nil {
			t.Fatal(err)
		}
		file, err := elf.NewFile(bytes.NewReader(image))
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"loss_float32", "loss_float16", "loss_bfloat16"} {
			if !slices.ContainsFunc(file.Sections, func(s *elf.Section) bool { return s.Name == ".text."+name }) {
				t.Errorf("sm_%d has no %s", capability, name)
			}
		}
	}
	if _, err := Compile(t.Context(), string(lib), cache, 11); err == nil || !strings.Contains(err.Error(), "sm_11") {
		t.Errorf("an unknown card: got %v", err)
	}
}
