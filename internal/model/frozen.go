package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/flow/flow/internal/suggest"
	"github.com/flow/flow/internal/torch"
)

// Freeze stops all weights from training. Like the rest of this file it comes before filling.
func (m *Model) Freeze() {
	for _, w := range m.Weights {
		w.Frozen = true
	}
}

// HoldIn stores frozen weights in the compute type wherever that changes no result: those that are
// only ever multiplied in it, and embeddings whose source has no more bits.
func (m *Model) HoldIn(compute torch.DType) {
	for _, w := range m.base() {
		lossless := w.Role == RoleLinear || w.Role == RoleHead || w.Role == RoleEmbedding && m.DType == compute
		if w.Frozen && w.Storage == torch.Float32 && lossless {
			w.Storage = compute
		}
	}
}

// QuantizeInt8 stores the frozen linear layers in 8 bits, apart from the head and those that skip names.
func (m *Model) QuantizeInt8(skip []string, threshold float64) error {
	for _, l := range m.Linears {
		if matchesAny(l.Name, skip) {
			continue
		}
		l.Weight.Storage = torch.Int8
		l.Forward = func(s *torch.Scope, _ *Pass, x *torch.Tensor) *torch.Tensor {
			return s.LinearInt8(x, l.Weight.Value, l.Weight.scales, l.Bias.value(), threshold)
		}
	}
	return checkNames("step.quantize.skip", "linear layer", skip, m.linearNames())
}

// QuantizeBF16 stores the frozen matrices in bf16, apart from those of the layers that skip names.
func (m *Model) QuantizeBF16(skip []string) error {
	names := []string{m.Output.Name}
	for _, w := range m.base() {
		if len(w.Shape) < 2 {
			continue
		}
		name := strings.TrimSuffix(w.Name, ".weight")
		names = append(names, name)
		if !matchesAny(name, skip) && (w != m.Output.Weight || !matchesAny(m.Output.Name, skip)) {
			w.Storage = torch.BFloat16
		}
	}
	return checkNames("step.quantize.skip", "layer", skip, names)
}

// linearNames includes the head.
func (m *Model) linearNames() []string {
	var names []string
	for _, l := range m.Linears {
		names = append(names, l.Name)
	}
	return append(names, m.Output.Name)
}

// matchesAny follows peft: a pattern is a layer's whole name, or its end after a dot.
func matchesAny(name string, patterns []string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool { return name == p || strings.HasSuffix(name, "."+p) })
}

func lastParts(names []string) []string {
	var parts []string
	for _, name := range names {
		parts = append(parts, name[strings.LastIndex(name, ".")+1:])
	}
	slices.Sort(parts)
	return slices.Compact(parts)
}

func checkNames(key, kind string, patterns, names []string) error {
	var errs []error
	for i, pattern := range patterns {
		if !slices.ContainsFunc(names, func(name string) bool { return matchesAny(name, patterns[i:i+1]) }) {
			errs = append(errs, fmt.Errorf("%s: the model has no %s %q; %s", key, kind, pattern, suggest.Fix(pattern, lastParts(names))))
		}
	}
	return errors.Join(errs...)
}
