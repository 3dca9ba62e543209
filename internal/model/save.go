package model

import (
	"encoding/json"
	"fmt"

	"github.com/flow/flow/internal/model/weights"
	"github.com/flow/flow/internal/torch"
)

// Checkpoint describes a folder with the trained weights in fp32: a model, or with LoRA an adapter.
// The folder shows the live weights until it is copied or written.
func (m *Model) Checkpoint() *weights.Folder {
	if m.adapter != nil {
		return m.adapterFolder()
	}
	return m.folder(torch.Float32)
}

// Export describes the result: the model in its source's type, or with LoRA an adapter.
func (m *Model) Export() *weights.Folder {
	if m.adapter != nil {
		return m.adapterFolder()
	}
	return m.folder(m.DType)
}

// ExportMerged describes the model with its adapter folded in. It reads the base from its files again,
// because the copy in memory may be rounded. Call done after writing.
func (m *Model) ExportMerged() (folder *weights.Folder, done func(), err error) {
	files, found, err := m.open(m.dir)
	if err != nil {
		return nil, nil, fmt.Errorf("step.lora.merge: %w", err)
	}
	folder = m.folder(m.DType)
	for i, w := range m.written() {
		folder.Tensors[modelFile][i].Value = func(s *torch.Scope) (t *torch.Tensor, err error) {
			if _, replaced := m.adapter.replaced[w]; replaced {
				t = s.Clone(s.Cast(w.Value, torch.Float32))
			} else if t, err = w.read(s, found[w], torch.Float32); err != nil {
				return nil, err
			}
			if merge := m.adapter.merges[w]; merge != nil {
				s.NoGrad(func() { merge(s, t) })
			}
			return t, nil
		}
	}
	return folder, files.Close, nil
}

// written lists the weights of a model's file. An untied output bias is there twice, once for each name.
func (m *Model) written() []*Weight {
	all := m.base()
	for _, w := range m.carried {
		if w.Value != nil {
			all = append(all, w)
		}
	}
	if bias := m.Output.Bias; bias != nil && !m.tied() {
		all = append(all, bias)
	}
	return all
}

func (m *Model) folder(dtype torch.DType) *weights.Folder {
	config := m.config.saved(dtype.String())
	config["architectures"] = []string{m.class}
	config["vocab_size"] = json.Number(fmt.Sprint(m.Vocab))
	var items []weights.Item
	seen := map[*Weight]bool{}
	for _, w := range m.written() {
		item := weights.Live(w.Name, dtype, w.Value)
		if seen[w] {
			item.Name = w.twin
		}
		item.Shape, seen[w] = w.Shape, true
		items = append(items, item)
	}
	folder := &weights.Folder{
		JSON:       map[string]any{"config.json": config},
		Tensors:    map[string][]weights.Item{modelFile: items},
		ShardBytes: weights.DefaultShardBytes,
	}
	if m.generation != nil {
		folder.JSON["generation_config.json"] = m.generation.values
	}
	return folder
}

// RestoreDType sets DType by name, as a checkpoint recorded it, unless the config says what it is.
func (m *Model) RestoreDType(name string) {
	if dtype, ok := floatTypes[name]; ok && m.config.values["dtype"] == nil {
		m.DType = dtype
	}
}
