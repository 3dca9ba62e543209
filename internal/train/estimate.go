package train

import (
	"cmp"

	"github.com/flow/flow/internal/optim"
	"github.com/flow/flow/internal/torch"
)

const (
	// runtimeBytes is the process with libtorch loaded, or a CUDA context, before any tensor.
	runtimeBytes = 250 << 20
	// More tokens in a pass than these only take memory: the products are as fast as they get.
	fullPassCPU, fullPassCUDA = 2048, 32768
)

// Estimate is the memory that training will take, in bytes.
type Estimate struct {
	// Peak is the most in use during a step: the resident set on CPU, and device memory on CUDA.
	Peak int64
	// Snapshot is the host memory that a checkpoint adds while it is written, where there is room.
	Snapshot int64
	// MicroBatch and Precision are what the estimate assumes.
	MicroBatch int
	Precision  string
}

// Estimate predicts the memory for batches of the given rows, each of the given length.
func (f Facts) Estimate(length, rows int) Estimate {
	length, rows = max(length, 1), max(rows, 1)
	micro := min(cmp.Or(f.opts.MicroBatch, f.chooseMicroBatch(length, rows)), rows)
	return Estimate{Peak: f.peak(length, micro, micro < rows), Snapshot: 4*f.Trainable + f.stateBytes(), MicroBatch: micro, Precision: f.precision}
}

// chooseMicroBatch never looks at timing or free memory, so that a rerun chooses the same.
func (f Facts) chooseMicroBatch(length, rows int) int {
	tokens, share := fullPassCPU, 0.6 // the data stages and the system need room too
	if f.info.CUDA {
		tokens, share = fullPassCUDA, 0.85
	}
	most := min(max(tokens/length, 1), rows)
	for most > 1 && f.info.TotalMemory > 0 && float64(f.peak(length, most, most < rows)) > share*float64(f.info.TotalMemory) {
		most--
	}
	passes := (rows + most - 1) / most
	return (rows + passes - 1) / passes
}

func (f Facts) stateBytes() (n int64) {
	for _, w := range f.model.Trainable() {
		n += f.opts.Optimizer.StateBytes(string(w.Role), w.Shape)
	}
	return n
}

// peak is the greater of two moments: the loss, when the saved activations are most, and the end of the
// backward pass, when the gradients are.
func (f Facts) peak(length, rows int, accumulates bool) int64 {
	m, compute, tokens := f.model, f.compute(), int64(length)*int64(rows)
	held, gradients := runtimeBytes+f.stateBytes(), 4*f.Trainable
	var casts int64 // of weights to the compute type, which libtorch's products keep and ours do not make
	for _, w := range m.Weights {
		held += w.Len() * int64(w.Storage.Size())
		if f.info.CUDA && w.Storage == torch.Float32 && compute != torch.Float32 {
			casts += w.Len() * int64(compute.Size())
		}
	}
	blocks, stream, block := int64(len(m.Stages)-1), tokens*4*int64(m.Hidden), tokens*m.SavedBytes(compute)
	working := 4*stream + tokens*int64(2*m.Inner*compute.Size())
	saved := blocks*block + casts
	switch {
	case f.opts.Frozen:
		saved = 0
	case f.opts.Recompute:
		saved, working = blocks*stream, working+block+casts/blocks
	}
	targets := float64(tokens)
	if m.Encoder {
		targets *= maskedShare
	}
	loss := 4*stream + int64(torch.LossRows(int(targets), m.Vocab, compute, f.info.CUDA)*m.Vocab*compute.Size())
	if accumulates || f.opts.Frozen {
		return held + gradients + saved + max(loss, working)
	}
	if !m.Output.Weight.Frozen {
		loss += 4 * m.Output.Weight.Len()
	}
	return held + max(saved+max(loss, working), gradients+working+saved/blocks)
}

// remedies lists the settings not yet in use that would save memory, with a pass of so many rows.
func (f Facts) remedies(microBatch int) []string {
	var all []string
	add := func(helps bool, remedy string) {
		if helps {
			all = append(all, remedy)
		}
	}
	o := f.opts
	add(microBatch > 1, "a lower step.micro_batch")
	add(!o.Frozen && !o.Recompute, "step.recompute: true")
	add(f.compute() == torch.Float32, "step.precision: bf16")
	add(!o.Frozen && !o.adapts() && o.Optimizer.Resolved().Type == optim.AdamW, "step.optimizer.type: adamw8bit or adafactor")
	add(!o.Frozen && !o.adapts() && !o.Random, "step.lora")
	add((o.Frozen || o.adapts()) && (o.Quantize == nil || o.Quantize.Type != "int8"), "step.quantize: int8")
	return append(all, "a lower pack.length", "a smaller model")
}
