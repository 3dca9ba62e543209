// Package torch is flow's way into libtorch: devices, tensors that are freed by scope, every
// libtorch operator, and the fused operators that make training fast. It knows nothing of models,
// graphs or files.
//
// All work happens inside Device.Do. An operator that fails panics, and Do returns the failure as
// an error, so that a model's maths reads straight down:
//
//	err := device.Do(func(s *torch.Scope) error {
//		h := s.LayerNorm(x, gain, bias, 1e-5, torch.BFloat16)
//		h = s.Linear(s.Activate(s.Linear(h, up, nil), torch.GELUTanh), down, nil)
//		s.Backward(s.DropoutAdd(x, h, 0.1, seed), grad)
//		return nil
//	})
//
// There is no autocast. The residual stream and trainable weights are fp32; a norm puts out the
// compute type; every other operator computes in the type of its activations and casts its own
// weights.
package torch

import (
	"context"
	"sync"

	"github.com/flow/flow/internal/home"
	"github.com/flow/flow/internal/libtorch"
	"github.com/flow/flow/internal/torch/bridge"
)

// Options say which libtorch to load.
type Options struct {
	CUDA   bool         // Demand a CUDA build, even where there is no GPU.
	CPU    bool         // No GPU will be used, so any build will do even where there is one.
	Notice func(string) // Told of slow or surprising things. May be nil.
}

// A Library is the libtorch that this process has loaded.
type Library struct {
	libtorch.Install
	bridge *bridge.Library
}

var loaded struct {
	sync.Mutex
	library *Library
}

// Load finds or installs libtorch, compiles the bridge unless it is cached, and loads both. A
// process holds one libtorch: later calls return the first one. Open calls Load itself.
func Load(ctx context.Context, opts Options) (*Library, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.library != nil {
		return loaded.library, nil
	}
	install, err := libtorch.Find(ctx, libtorch.Options{CUDA: opts.CUDA, CPU: opts.CPU, Notice: opts.Notice})
	if err != nil {
		return nil, err
	}
	cache, err := home.Dir("bridge")
	if err != nil {
		return nil, err
	}
	path, err := bridge.Build{
		Sources: bridge.Sources(), Version: install.Version, Include: install.Include, Lib: install.Lib,
		CUDA: install.CUDA, Cache: cache, Notice: opts.Notice,
	}.Library(ctx)
	if err != nil {
		return nil, err
	}
	lib, err := bridge.Open(path)
	if err != nil {
		return nil, err
	}
	loaded.library = &Library{install, lib}
	return loaded.library, nil
}
