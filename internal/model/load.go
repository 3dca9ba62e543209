package model

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/flow/flow/internal/model/weights"
	"github.com/flow/flow/internal/torch"
)

const modelFile = "model.safetensors"

// staleBuffer matches the masks and tables that older versions of transformers saved with the weights.
var staleBuffer = regexp.MustCompile(`\.(attn\.bias|attn\.masked_bias|inv_freq|position_ids|token_type_ids)$`)

func (m *Model) base() []*Weight {
	return slices.DeleteFunc(slices.Clone(m.Weights), func(w *Weight) bool { return w.ofAdapter })
}

func (m *Model) tied() bool { return m.Output.Weight == m.Tokens.Weight }

// Initialize fills the base model with fresh weights, drawn as transformers draws them. Each is a
// function of the seed and its name.
func (m *Model) Initialize(ctx context.Context, s *torch.Scope, seed uint64) error {
	for _, w := range m.base() {
		if err := ctx.Err(); err != nil {
			return err
		}
		w.initialize(s, seed)
	}
	return nil
}

func (w *Weight) initialize(s *torch.Scope, seed uint64) {
	s.Nested(func(s *torch.Scope) {
		s.Seed(xxh3.HashStringSeed(w.Name, seed))
		w.set(s, w.fresh(s, w.Shape))
	})
}

// set makes t the weight's value, in its storage type.
func (w *Weight) set(s *torch.Scope, t *torch.Tensor) {
	switch {
	case w.Storage == torch.Int8:
		if w.transposed {
			t = s.Contiguous(s.Transpose(t, 0, 1))
		}
		w.Value.Free()
		w.scales.Free()
		values, scales := s.QuantizeRows(t)
		w.Value, w.scales = values.Retain(), scales.Retain()
	case w.Value != nil: // an optimizer may hold it
		s.Copy(w.Value, t)
	default:
		w.Value = s.Cast(t, w.Storage).Retain()
		s.SetRequiresGrad(w.Value, !w.Frozen)
	}
}

// Load fills the base model from a folder, one weight at a time. It checks every name and shape first.
// A head that the folder lacks altogether starts fresh, from the seed.
func (m *Model) Load(ctx context.Context, s *torch.Scope, dir string, seed uint64) error {
	files, found, err := m.open(dir)
	if err != nil {
		return err
	}
	defer files.Close()
	if m.config.values["dtype"] == nil && dir == m.dir {
		if dtype, _ := found[m.Tokens.Weight].DType(); dtype != torch.Float64 {
			m.DType = dtype
		}
	}
	for _, w := range slices.Concat(m.base(), m.carried) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if stored, ok := found[w]; ok {
			if err := s.Try(func(s *torch.Scope) error { return w.load(s, stored) }); err != nil {
				return err
			}
		} else if w.fresh != nil {
			w.initialize(s, seed)
		}
	}
	headName := m.Output.Name + ".weight"
	if head, twice := files.Tensors[headName]; twice && m.tied() {
		if err := s.Try(func(s *torch.Scope) error { return m.checkTie(s, head) }); err != nil {
			return err
		}
	}
	var unused []string
	for _, name := range slices.Sorted(maps.Keys(files.Tensors)) {
		if name != headName && !staleBuffer.MatchString(name) {
			unused = append(unused, name)
		}
	}
	if len(unused) > 0 {
		m.notice(fmt.Sprintf("%s: the model has no use for %d of its tensors, such as %q", files.Path, len(unused), unused[0]))
	}
	return nil
}

// spellings returns the names that a file may hold w under, the usual one first.
func (m *Model) spellings(w *Weight) []string {
	names := []string{w.Name}
	for now, old := range map[string]string{"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"} {
		if layer, ok := strings.CutSuffix(w.Name, now); ok {
			names = append(names, layer+old)
		}
	}
	for _, name := range names {
		names = append(names, strings.TrimPrefix(name, m.prefix))
	}
	if w == m.Output.Weight {
		names = append(names, m.Output.Name+".weight") // of two tied weights, a file may keep either
	}
	if w.twin != "" {
		names = append(names, w.twin)
	}
	return names
}

// open finds the weights in dir, and leaves in files.Tensors only what is left over.
func (m *Model) open(dir string) (*weights.Files, map[*Weight]weights.Stored, error) {
	files, err := weights.Open(dir, modelFile, "pytorch_model.bin")
	if err != nil {
		return nil, nil, err
	}
	found, err := m.find(files)
	if err != nil {
		files.Close()
		return nil, nil, err
	}
	return files, found, nil
}

func (m *Model) find(files *weights.Files) (found map[*Weight]weights.Stored, err error) {
	has := func(w *Weight) bool {
		return slices.ContainsFunc(m.spellings(w), func(name string) bool { _, ok := files.Tensors[name]; return ok })
	}
	wanted := m.base()
	var absent []string
	for _, part := range m.optional {
		if !slices.ContainsFunc(part.weights, has) {
			absent = append(absent, part.name)
			wanted = slices.DeleteFunc(wanted, func(w *Weight) bool { return slices.Contains(part.weights, w) })
		}
	}
	for _, w := range m.carried {
		if has(w) {
			wanted = append(wanted, w)
		}
	}
	found = map[*Weight]weights.Stored{}
	for _, w := range wanted {
		if found[w], err = m.take(files, w, m.spellings(w)...); err != nil {
			return nil, err
		}
		delete(files.Tensors, w.twin)
	}
	if len(absent) > 0 {
		lack := fmt.Sprintf("%s has no %s", files.Path, strings.Join(absent, " and no "))
		if m.adapter != nil {
			return nil, fmt.Errorf("step.lora: %s, and LoRA would neither train nor save a new one; remove lora", lack)
		}
		m.notice(lack + ": starting with fresh weights there, which predict nothing until they are trained")
	}
	return found, nil
}

// take removes from files the first of names that it has, and checks that it fits w.
func (m *Model) take(files *weights.Files, w *Weight, names ...string) (weights.Stored, error) {
	i := slices.IndexFunc(names, func(name string) bool { _, ok := files.Tensors[name]; return ok })
	if i < 0 {
		return weights.Stored{}, fmt.Errorf("%s: the weight %q is missing; the file does not match its config", files.Path, names[0])
	}
	stored := files.Tensors[names[i]]
	delete(files.Tensors, names[i])
	if dtype, err := stored.DType(); err != nil {
		return stored, err
	} else if dtype == torch.Uint8 {
		return stored, fmt.Errorf("%s: the weight %q holds bytes; use a copy of the model that is not quantized", stored.Path, names[i])
	}
	shape := stored.Shape()
	grows := (w == m.Tokens.Weight || w == m.Output.Weight || w == m.Output.Bias) && slices.Equal(shape, append([]int{m.sourceVocab}, w.Shape[1:]...))
	if !grows && !slices.Equal(shape, w.Shape) {
		fix := ""
		if len(m.config.overridden) > 0 && !w.ofAdapter {
			fix = "; to change a model's sizes with step.config, set step.init to random"
		}
		return stored, fmt.Errorf("%s: the weight %q has the shape %v, and the config calls for %v%s", stored.Path, names[i], shape, w.Shape, fix)
	}
	return stored, nil
}

func (w *Weight) load(s *torch.Scope, stored weights.Stored) error {
	dtype := w.Storage
	if dtype == torch.Int8 {
		dtype = torch.Float32
	}
	t, err := w.read(s, stored, dtype)
	if err == nil {
		w.set(s, t)
	}
	return err
}

// read returns a stored tensor in w's shape. Rows for new tokens start at the mean of the old ones,
// so that they take almost no probability from them.
func (w *Weight) read(s *torch.Scope, stored weights.Stored, dtype torch.DType) (*torch.Tensor, error) {
	t := s.Empty(dtype, w.Shape...)
	rows := stored.Shape()[0]
	old := s.Narrow(t, 0, 0, rows)
	if err := stored.Into(s, old); err != nil {
		return nil, err
	}
	if rows < w.Shape[0] && w.growsByZeros {
		s.Op("zero_", s.Narrow(t, 0, rows, w.Shape[0]-rows))
	} else if rows < w.Shape[0] {
		s.Copy(s.Narrow(t, 0, rows, w.Shape[0]-rows), s.Op("mean.dim", old, []int{0}, true))
	}
	return t, nil
}

// checkTie refuses a head that tying would silently throw away.
func (m *Model) checkTie(s *torch.Scope, head weights.Stored) error {
	w := m.Tokens.Weight
	if shape := head.Shape(); len(shape) == 2 && shape[0] <= w.Shape[0] && shape[1] == w.Shape[1] {
		t := s.Empty(w.Storage, shape...)
		if err := head.Into(s, t); err != nil {
			return err
		}
		if s.Item(s.Op("all", s.Op("eq.Tensor", t, s.Narrow(s.Detach(w.Value), 0, 0, shape[0])))) == 1 {
			return nil
		}
	}
	return fmt.Errorf("%s: the config ties %s.weight to the embedding, but they differ; set step.config.tie_word_embeddings to false", head.Path, m.Output.Name)
}
