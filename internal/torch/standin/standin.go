// Package standin lets tests run the code for CUDA on a CPU. It supplies the operators that only CUDA
// has, with the real ones' limits, and runs the text of our kernels on simulated GPU threads.
package standin

import (
	"context"
	_ "embed"
	"fmt"
	"testing/fstest"

	"github.com/ebitengine/purego"

	"github.com/flow/flow/internal/home"
	"github.com/flow/flow/internal/libtorch"
	"github.com/flow/flow/internal/torch/bridge"
	"github.com/flow/flow/internal/torch/cuda"
)

var (
	//go:embed csrc/operators.cpp
	operators []byte
	//go:embed csrc/threads.cpp
	threads []byte
)

// Load registers the operators for the rest of the process, and returns what finds a kernel.
func Load(ctx context.Context, install libtorch.Install) (func(name string) (cuda.Kernel, error), error) {
	cache, err := home.Dir("bridge")
	if err != nil {
		return nil, err
	}
	path, err := bridge.Build{
		Sources: fstest.MapFS{"operators.cpp": {Data: operators}, "threads.cpp": {Data: threads}, "loss.cu": {Data: []byte(cuda.Source)}},
		Version: install.Version, Include: install.Include, Lib: install.Lib, Cache: cache,
	}.Library(ctx)
	if err != nil {
		return nil, err
	}
	handle, err := purego.Dlopen(path, purego.RTLD_NOW)
	if err != nil {
		return nil, err
	}
	var launch func(kernel uintptr, blocks, threads int, args []uint64) string
	purego.RegisterLibFunc(&launch, handle, "launch")
	return func(name string) (cuda.Kernel, error) {
		kernel, err := purego.Dlsym(handle, name)
		return func(blocks, threads int, args ...uint64) error {
			if fault := launch(kernel, blocks, threads, args); fault != "" {
				return fmt.Errorf("launching %s: %s", name, fault)
			}
			return nil
		}, err
	}, nil
}
