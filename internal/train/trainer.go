package train

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/flow/flow/internal/optim"
	"github.com/flow/flow/internal/torch"
)

// Trainer is a model with its optimizer. Its methods are safe from any goroutine, and run one at a time.
type Trainer struct {
	facts  Facts
	device *torch.Device

	mu         sync.Mutex
	closed     bool
	optimizer  *optim.Optimizer // nil until it is needed
	scaler     lossScaler
	microBatch int // zero until it is chosen
	steps      int // made since New
	// borrowed counts the snapshots that show the live state instead of a copy.
	borrowed sync.WaitGroup
}

// New loads libtorch and the model. ctx covers the loading only.
func New(ctx context.Context, opts Options) (*Trainer, error) {
	if opts.Notice == nil {
		opts.Notice = func(string) {}
	}
	m, err := plan(opts)
	if err != nil {
		return nil, err
	}
	var saved *manifest
	if opts.Resume != "" {
		if saved, err = verify(opts.Resume); err != nil {
			return nil, err
		}
	}
	device, err := torch.Open(ctx, torch.DeviceOptions{
		Name: opts.Device, Threads: opts.Threads, Deterministic: opts.Deterministic, Notice: opts.Notice,
	})
	if err != nil {
		return nil, err
	}
	t := &Trainer{facts: settle(opts, m, device.Info()), device: device, microBatch: opts.MicroBatch}
	if t.facts.precision == "fp16" {
		t.scaler.Scale = firstLossScale
	}
	if opts.RowLength > 0 && opts.BatchSize > 0 {
		t.microBatch = t.rowsAPass(opts.RowLength, opts.BatchSize)
	}
	if err = t.checkFits(); err == nil {
		err = t.do(func(s *torch.Scope) error { return t.fill(ctx, s, saved) })
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// checkFits refuses work that is too large even if the estimate is a fifth too high. A host that runs
// out of memory kills the process instead of failing an allocation.
func (t *Trainer) checkFits() error {
	f := t.facts
	rows := max(1, min(t.microBatch, f.opts.BatchSize))
	need, have := f.peak(max(f.opts.RowLength, 1), rows, rows < f.opts.BatchSize), f.info.TotalMemory
	if have > 0 && need/6*5 > have {
		return &OutOfMemoryError{Device: f.info.Name, Need: need, Have: have, Remedies: f.remedies(rows)}
	}
	return nil
}

func (t *Trainer) fill(ctx context.Context, s *torch.Scope, saved *manifest) (err error) {
	o, m := t.facts.opts, t.facts.model
	defer s.Trim()
	switch {
	case saved != nil && !o.adapts(): // the checkpoint has every weight
	case o.Random:
		err = m.Initialize(ctx, s, o.Seed)
	default:
		err = m.Load(ctx, s, o.Model, o.Seed)
	}
	switch {
	case err != nil:
		return err
	case saved != nil:
		return t.restore(ctx, s, o.Resume, saved, !o.Frozen)
	case o.adapts():
		return m.FillAdapter(s, o.Adapter, o.Seed)
	}
	return nil
}

// do runs f on the device, alone.
func (t *Trainer) do(f func(*torch.Scope) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.run(f)
}

// change is do for work that alters the state, which first has to wait for whoever is reading it.
func (t *Trainer) change(f func(*torch.Scope) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.borrowed.Wait()
	return t.run(f)
}

func (t *Trainer) run(f func(*torch.Scope) error) error {
	if t.closed {
		return errors.New("the trainer is closed")
	}
	err := t.device.Do(f)
	if errors.Is(err, torch.ErrOutOfMemory) {
		return &OutOfMemoryError{Device: t.facts.info.Name, Remedies: t.facts.remedies(t.microBatch)}
	}
	return err
}

// rowsAPass is the micro-batch, or what it would be for this batch if none is chosen yet.
func (t *Trainer) rowsAPass(length, rows int) int {
	if t.microBatch > 0 {
		return t.microBatch
	}
	return t.facts.chooseMicroBatch(max(length, t.facts.opts.RowLength, 1), max(rows, 1))
}

// shrinking runs f, and while that runs out of memory halves an automatic micro-batch and runs it again.
func (t *Trainer) shrinking(s *torch.Scope, microBatch *int, rows int, f func(*torch.Scope)) error {
	for {
		err := s.Try(func(s *torch.Scope) error { f(s); return nil })
		used := min(*microBatch, rows)
		if !errors.Is(err, torch.ErrOutOfMemory) || t.facts.opts.MicroBatch > 0 || used <= 1 {
			return err
		}
		*microBatch = (used + 1) / 2
		s.Trim()
		t.facts.opts.Notice(fmt.Sprintf("out of memory on %s with %d rows a pass; going on with %d", t.facts.info.Name, used, *microBatch))
	}
}

// Facts returns what Inspect would, for the device in use.
func (t *Trainer) Facts() Facts { return t.facts }

// Describe returns the resolved settings.
func (t *Trainer) Describe() Description {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.facts
	return Description{
		Device: f.info.Name, Precision: f.precision, Threads: f.info.Threads, MicroBatch: t.microBatch,
		Libtorch: f.info.Libtorch, Parameters: f.Parameters, Trainable: f.Trainable,
	}
}

// Memory returns the memory in use. A figure that the system does not give is zero.
func (t *Trainer) Memory() (m Memory) {
	if now, err := (&process.Process{Pid: int32(os.Getpid())}).MemoryInfo(); err == nil {
		m.Host = int64(now.RSS)
	}
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) == nil {
		m.HostPeak = usage.Maxrss
		if runtime.GOOS != "darwin" { // which alone counts in bytes
			m.HostPeak *= 1024
		}
	}
	m.HostPeak = max(m.HostPeak, m.Host)
	if t.facts.info.CUDA {
		_ = t.do(func(s *torch.Scope) error { // fails only once closed
			use := s.Memory()
			m.Device, m.DevicePeak = use.Allocated, use.Peak
			return nil
		})
	}
	return m
}

// Close frees the model.
func (t *Trainer) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.borrowed.Wait()
	if t.closed {
		return nil
	}
	defer t.device.Close()
	t.closed = true
	t.facts.model.Free()
	if t.optimizer != nil {
		t.optimizer.Free()
	}
	return t.device.Do(func(s *torch.Scope) error { s.Trim(); return nil })
}
