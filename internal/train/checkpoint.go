package train

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/flow/flow/internal/model/weights"
	"github.com/flow/flow/internal/torch"
)

// Snapshot is the state at one step. Call Write or Discard, once.
type Snapshot struct {
	device   *torch.Device
	folder   *weights.Folder
	manifest manifest
	release  func()
	once     sync.Once
}

// Snapshot copies the state, so that training can go on while it is written. Where the host has no room
// for a copy it makes none, and the next step waits for Write instead.
func (t *Trainer) Snapshot() (snap *Snapshot, err error) {
	o, m := t.facts.opts, t.facts.model
	if o.Frozen {
		return nil, errFrozen
	}
	err = t.do(func(s *torch.Scope) error {
		optimizer, folder := t.needOptimizer(s), m.Checkpoint()
		for _, state := range optimizer.State() {
			folder.Tensors[optimizerFile] = append(folder.Tensors[optimizerFile], weights.Live(state.Name, state.Value.DType(), state.Value))
		}
		snap = &Snapshot{device: t.device, folder: folder, release: folder.Free, manifest: manifest{
			DType: m.DType.String(), Model: m.String(), Optimizer: o.Optimizer.Resolved().Type,
			Updates: optimizer.Updates, MicroBatch: t.microBatch, LossScale: t.scaler,
		}}
		if t.roomFor(s, int64(folder.Size())) {
			return folder.Copy(t.device)
		}
		t.borrowed.Add(1)
		snap.release = t.borrowed.Done
		return nil
	})
	if err != nil {
		return nil, err
	}
	return snap, nil
}

func (t *Trainer) roomFor(s *torch.Scope, bytes int64) bool {
	if t.facts.info.CUDA {
		return bytes < host().TotalMemory/2
	}
	return runtimeBytes+s.Memory().Reserved+bytes < t.facts.info.TotalMemory/4*3
}

// Write fills dir, creating it if need be, and frees the snapshot. Its files are synced.
func (s *Snapshot) Write(dir string) error {
	err := errors.New("the snapshot was already written or discarded")
	s.once.Do(func() {
		defer s.release()
		if s.manifest.Files, err = s.folder.Write(s.device, dir); err == nil {
			err = s.manifest.write(dir, formatVersion)
		}
	})
	return err
}

// Discard frees a snapshot that will not be written. After Write it does nothing.
func (s *Snapshot) Discard() { s.once.Do(s.release) }

// Restore takes weights, optimizer, loss scale and micro-batch from a folder that Snapshot.Write filled.
// A folder that is damaged or does not fit the model changes nothing.
func (t *Trainer) Restore(dir string) error { return t.restoreVerified(dir, !t.facts.opts.Frozen) }

// RestoreWeights takes only the weights, as for exporting the best checkpoint.
func (t *Trainer) RestoreWeights(dir string) error { return t.restoreVerified(dir, false) }

func (t *Trainer) restoreVerified(dir string, all bool) error {
	saved, err := verify(dir)
	if err != nil {
		return err
	}
	return t.change(func(s *torch.Scope) error { return t.restore(context.Background(), s, dir, saved, all) })
}

func (t *Trainer) restore(ctx context.Context, s *torch.Scope, dir string, saved *manifest, all bool) (err error) {
	o, m := t.facts.opts, t.facts.model
	if saved.Model != m.String() {
		return fmt.Errorf("step.model: %s holds %s, and the graph asks for %s; keep the model, step.objective and step.lora as they were, or give the checkpoint as step.model to start anew",
			dir, saved.Model, m)
	}
	var files *weights.Files
	if all {
		if want := o.Optimizer.Resolved().Type; saved.Optimizer != want {
			return fmt.Errorf("step.optimizer.type: %s holds the state of %s, not %s; keep that, or give it as step.model to start anew", dir, saved.Optimizer, want)
		}
		if files, err = weights.Open(dir, optimizerFile); err != nil {
			return err
		}
		defer files.Close()
	}
	if o.adapts() {
		err = m.FillAdapter(s, dir, o.Seed)
	} else {
		err = m.Load(ctx, s, dir, o.Seed)
		m.RestoreDType(saved.DType)
	}
	if err != nil || !all {
		return err
	}
	optimizer := t.needOptimizer(s)
	for _, state := range optimizer.State() {
		stored, ok := files.Tensors[state.Name]
		if !ok || !slices.Equal(stored.Shape(), state.Value.Shape()) {
			return fmt.Errorf("%s has no state %q of the shape %v; the model has changed, so give the checkpoint as step.model to start anew",
				files.Path, state.Name, state.Value.Shape())
		}
		if err := stored.Into(s, state.Value); err != nil {
			return err
		}
	}
	optimizer.Updates = saved.Updates
	if o.MicroBatch == 0 && saved.MicroBatch > 0 {
		t.microBatch = saved.MicroBatch
	}
	if t.scaler.Scale > 0 && saved.LossScale.Scale > 0 {
		t.scaler = saved.LossScale
	}
	return nil
}

// Export writes the result into dir, creating it if need be: the model in its source's type, or with
// LoRA the adapter or the merged model.
func (t *Trainer) Export(dir string) error {
	o, m := t.facts.opts, t.facts.model
	return t.do(func(*torch.Scope) error {
		folder := m.Export()
		if o.LoRA != nil && o.LoRA.Merge {
			merged, done, err := m.ExportMerged()
			if err != nil {
				return err
			}
			defer done()
			folder = merged
		}
		_, err := folder.Write(t.device, dir)
		return err
	})
}
