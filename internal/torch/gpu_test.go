package torch

import (
	"errors"
	"strings"
	"testing"

	"github.com/flow/flow/internal/torch/cuda"
	"github.com/flow/flow/internal/torch/standin"
)

func kernels(t *testing.T, d *Device) func(string) (cuda.Kernel, error) {
	load, err := standin.Load(t.Context(), d.lib.Install)
	if err != nil {
		t.Fatal(err)
	}
	return load
}

// rehearsal runs the code for GPUs on the CPU, and fails if any of it gives way.
func rehearsal(t *testing.T) *Device {
	d := open(t, 1)
	d.notice = func(text string) { t.Error(text) }
	d.UseGPUCode(true, kernels(t, d))
	return d
}

func TestTheGPUCodeMatchesLibtorch(t *testing.T) {
	d := rehearsal(t)
	matchesPlain(t, d)
	if len(d.gpu.kernels) != 3 || !d.gpu.trusted["flash attention in bfloat16 with heads of 64"] {
		t.Errorf("only these were used: %v", d.gpu.trusted)
	}
}

func TestAKernelThatDiffersGivesWay(t *testing.T) {
	want := outcome(t, plain(t), Float32, crossEntropy(5, 8, 30))
	for cause, spoil := range map[string]func(cuda.Kernel) (cuda.Kernel, error){
		"no compiler": func(cuda.Kernel) (cuda.Kernel, error) { return nil, errors.New("no compiler") },
		"is off by": func(k cuda.Kernel) (cuda.Kernel, error) {
			return func(blocks, threads int, args ...uint64) error { return k(blocks-1, threads, args...) }, nil
		},
	} {
		d, notices := open(t, 1), []string{}
		load := kernels(t, d)
		d.notice = func(text string) { notices = append(notices, text) }
		d.UseGPUCode(true, func(name string) (cuda.Kernel, error) {
			kernel, err := load(name)
			if err != nil {
				t.Error(err)
			}
			return spoil(kernel)
		})
		for range 2 {
			if got := outcome(t, d, Float32, crossEntropy(5, 8, 30)); offBy(got[0], want[0])+offBy(got[1], want[1]) > 0 {
				t.Errorf("%s: the result is not libtorch's", cause)
			}
		}
		if len(notices) != 1 || !strings.Contains(notices[0], cause) {
			t.Errorf("%s: notices %q", cause, notices)
		}
	}
}
