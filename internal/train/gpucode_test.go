package train

import (
	"path/filepath"
	"testing"

	"github.com/flow/flow/internal/torch"
	"github.com/flow/flow/internal/torch/standin"
)

// rehearse runs the code for CUDA on the CPU, and fails if any of it gives way.
func rehearse(t *testing.T, opts Options) *Trainer {
	opts.Device = "cpu"
	loading := true
	opts.Notice = func(text string) {
		if !loading {
			t.Error(text)
		}
	}
	tr := start(t, opts)
	lib, err := torch.Load(t.Context(), torch.Options{CPU: true})
	check(t, err)
	kernels, err := standin.Load(t.Context(), lib.Install)
	check(t, err)
	tr.device.UseGPUCode(true, kernels)
	loading = false
	return tr
}

func TestTheCodeForGPUs(t *testing.T) {
	eachArchitecture(t, func(t *testing.T, opts Options, want expected) {
		tr, data := rehearse(t, opts), batchesFor(t, opts)
		matchesReference(t, tr, opts.Model, data[0])
		if d := distance(steps(t, tr, data, 1, 3), want.AdamW[:3]); d > 1e-4 {
			t.Errorf("the losses are off by %.3g", d)
		}
		opts.Precision = "bf16"
		got := gradientError(gradients(t, rehearse(t, opts), data[0]), readTensors(t, tr, opts.Model, "expected.safetensors"))
		if !(got <= 2*want.AutocastError) {
			t.Errorf("bf16's error is %.3g against autocast's %.3g", got, want.AutocastError)
		}
	})
	opts := fixture("llama")
	opts.Adapter, opts.Recompute = filepath.Join(fixtures, "adapters", "llama"), true
	if d := distance(steps(t, rehearse(t, opts), batches(t), 1, 3), readJSON[expected](t, opts.Adapter, "expected.json").AdamW[:3]); d > 1e-4 {
		t.Errorf("LoRA's losses are off by %.3g", d)
	}
}
