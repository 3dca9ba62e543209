package torch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/flow/flow/internal/libtorch"
	"github.com/flow/flow/internal/torch/bridge"
)

// ErrOutOfMemory is in the chain of an error from an operator that could not allocate. The device
// stays usable, but gradients may be partly written: clear them.
var ErrOutOfMemory = bridge.ErrOutOfMemory

// DeviceOptions choose and set up a device.
type DeviceOptions struct {
	// Name is "cpu", "cuda", "cuda:N", or "auto" or empty for the GPU if there is one.
	Name string
	// Threads is the number of CPU threads; 0 takes OMP_NUM_THREADS, or else one for each core.
	Threads int
	// Deterministic makes CUDA repeat its results exactly. The CPU always does.
	Deterministic bool
	// Notice is told of slow or surprising things. May be nil.
	Notice func(string)
}

// Info holds the facts about a device, which depend on the hardware and never on timing.
type Info struct {
	Name        string // "cpu" or "cuda:N"
	Model       string // the maker's name for it
	CUDA        bool
	FastBF16    bool  // bf16 products are faster than fp32 ones
	TotalMemory int64 // bytes; on the CPU, within any cgroup limit
	Threads     int
	Libtorch    string // the version
}

// A Device runs tensor work on one OS thread, to which grad mode and the OpenMP team belong.
type Device struct {
	info   Info
	lib    *Library
	notice func(string)
	// loops is whether fused operators run the bridge's CPU loops rather than the code for CUDA.
	loops bool
	// products holds the types whose matrix products run the loops too.
	products map[DType]bool
	gpu      gpu

	jobs   chan func()
	closed chan struct{}
	close  sync.Once
	thread atomic.Uintptr

	// These belong to the device's thread.
	operators map[string]bridge.Operator
	args      bridge.Args
	trace     func(string) func()
}

var deviceName = regexp.MustCompile(`^(auto|cpu|cuda(?::(\d{1,2}))?)$`)

// Open loads libtorch and starts a device. If a GPU is present or asked for and libtorch cannot
// use it, Open fails unless the name is "cpu".
func Open(ctx context.Context, opts DeviceOptions) (*Device, error) {
	name := cmp.Or(opts.Name, "auto")
	match := deviceName.FindStringSubmatch(name)
	if match == nil {
		return nil, fmt.Errorf("unknown device %q; use auto, cpu, cuda or cuda:N", name)
	}
	if opts.Threads < 0 {
		return nil, fmt.Errorf("a device cannot have %d threads; use 0 for one on each core", opts.Threads)
	}
	cuda := name != "cpu" && (name != "auto" || libtorch.HasGPU())
	if cuda && opts.Deterministic && os.Getenv("CUBLAS_WORKSPACE_CONFIG") == "" {
		// cuBLAS repeats itself only with a fixed workspace, which it reads when it starts.
		if err := os.Setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8"); err != nil {
			return nil, err
		}
	}
	lib, err := Load(ctx, Options{CPU: !cuda, Notice: opts.Notice})
	if err != nil {
		return nil, err
	}
	d := &Device{
		info: hostInfo(), lib: lib, notice: opts.Notice,
		jobs: make(chan func()), closed: make(chan struct{}), operators: map[string]bridge.Operator{},
	}
	d.info.Libtorch = lib.Version
	if d.notice == nil {
		d.notice = func(string) {}
	}
	go d.serve()
	err = d.Do(func(s *Scope) error {
		index, _ := strconv.Atoi(match[2]) // No number means the first.
		if cuda {
			if err := checkGPU(lib, index, int(s.integer("flow::gpus"))); err != nil {
				return err
			}
			d.info.Name, d.info.CUDA = fmt.Sprint("cuda:", index), true
		}
		d.info.Threads = int(s.integer("flow::open", d.info.Name, cmp.Or(opts.Threads, d.info.Threads), cuda && opts.Deterministic))
		if cuda {
			return s.startCUDA(ctx, index)
		}
		sets := instructionSets()
		s.useLoops(sets[len(sets)-1])
		return nil
	})
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func checkGPU(lib *Library, index, gpus int) error {
	switch {
	case index < gpus:
		return nil
	case gpus > 0:
		return fmt.Errorf("there is no device cuda:%d: libtorch sees %d GPUs", index, gpus)
	case !libtorch.HasGPU():
		return errors.New("the device is cuda, but this machine shows no NVIDIA GPU; set device to cpu or auto")
	case !lib.CUDA:
		return fmt.Errorf("there is a GPU, but libtorch %s in %s was built without CUDA; run `flow setup --cuda`, or set device to cpu", lib.Version, lib.Lib)
	}
	return fmt.Errorf("there is a GPU, but libtorch %s in %s cannot use it; check that nvidia-smi works and that the driver is new enough, or set device to cpu", lib.Version, lib.Lib)
}

// Info returns the facts about the device.
func (d *Device) Info() Info { return d.info }

// Close lets the device's thread go. Retained tensors stay valid until they are freed.
func (d *Device) Close() { d.close.Do(func() { close(d.closed) }) }

func (d *Device) serve() {
	// Never unlocked: the thread carries libtorch's settings, so it must end with the device.
	runtime.LockOSThread()
	d.thread.Store(d.lib.bridge.Thread())
	defer d.thread.Store(0)
	for {
		select {
		case job := <-d.jobs:
			job()
		case <-d.closed:
			return
		}
	}
}

// Do runs f on the device's thread, waits for it, and frees the tensors of its scope. A failed
// operator ends f and is returned as an error. Calls from several goroutines take turns; a call
// from inside f runs at once. If f panics otherwise, so does Do. If f ends its goroutine, as
// t.Fatal does, the device closes.
func (d *Device) Do(f func(*Scope) error) error {
	if d.lib.bridge.Thread() == d.thread.Load() {
		return (&Scope{device: d}).try(f)
	}
	err := errors.New("the device is closed")
	var crash any
	done := make(chan struct{})
	job := func() {
		returned := false
		defer func() {
			if r := recover(); r != nil {
				crash = fmt.Sprintf("%v\n\non the device's thread:\n%s", r, debug.Stack())
			} else if !returned {
				d.Close()
			}
			bridge.RestoreSignals()
			close(done)
		}()
		err = (&Scope{device: d}).try(f)
		returned = true
	}
	select {
	case d.jobs <- job:
		<-done
	case <-d.closed:
	}
	if crash != nil {
		panic(crash)
	}
	return err
}

// Memory is a device's use of memory for tensors, in bytes.
type Memory struct {
	Allocated int64 // in use now
	Peak      int64 // the most in use since ResetPeak
	Reserved  int64 // in use, or kept for reuse
}

// Memory reports on the device's allocator.
func (s *Scope) Memory() Memory {
	r := s.call("flow::memory", s.device.info.Name)
	return Memory{r[0].(int64), r[1].(int64), r[2].(int64)}
}

// ResetPeak starts Memory's Peak again from what is in use.
func (s *Scope) ResetPeak() { s.call("flow::reset_peak", s.device.info.Name) }

// Trim returns the memory kept for reuse to the system.
func (s *Scope) Trim() { s.call("flow::trim", s.device.info.Name) }

// Synchronize waits until the device has done all the work handed to it.
func (s *Scope) Synchronize() { s.call("flow::synchronize", s.device.info.Name) }

// Seed sets the generator behind Randn and libtorch's random operators on this device. Dropout
// and Attention take their own seeds; on CUDA they set the generator too.
func (s *Scope) Seed(seed uint64) { s.call("flow::seed", s.device.info.Name, seed) }

// Trace has begin called before each operator, and what it returns after. Nil stops tracing.
func (s *Scope) Trace(begin func(operator string) (end func())) { s.device.trace = begin }
