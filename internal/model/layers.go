package model

import (
	"fmt"
	"maps"
	"slices"

	"github.com/flow/flow/internal/suggest"
	"github.com/flow/flow/internal/torch"
)

// Part says where a linear layer sits, which decides how it could be split over devices.
type Part int

// The parts of a block, and the projections outside the blocks.
const (
	Query Part = iota
	Key
	Value
	QueryKeyValue
	AttentionOut
	Gate
	Up
	Down
	Projection
)

// Linear is a place for a linear layer. Wrapping it means replacing Forward.
type Linear struct {
	Name         string
	Part         Part
	In, Out      int
	Weight, Bias *Weight
	Forward      Forward

	stage   *Stage
	adapted bool
}

// Embedding is a place for a table of vectors. Wrapping it means replacing Forward, whose x holds ids.
type Embedding struct {
	Name    string
	Weight  *Weight
	Forward Forward
}

// Output is a place for the layer that gives the logits. It hands over the two factors instead of
// multiplying them, so that the loss can go a chunk at a time. Wrapping it means replacing Factors.
type Output struct {
	Name         string
	Weight, Bias *Weight
	Factors      func(s *torch.Scope, p *Pass, x *torch.Tensor) (hidden, weight *torch.Tensor)

	// stage turns the last block's output into the x of Factors.
	stage *Stage
}

// builder is what an architecture is written with: it reads the config and declares layers in order.
type builder struct {
	*config
	m *Model
	// std is the deviation of fresh weights.
	std float64
	// open is the stage being declared.
	open         *Stage
	nextSentence bool
}

func (b *builder) stage() *Stage {
	if b.open == nil {
		b.open = &Stage{index: len(b.m.Stages)}
	}
	return b.open
}

// block ends a stage of the layers declared since the last one. The first is the embedding.
func (b *builder) block(forward Forward) {
	stage := b.stage()
	stage.Name, stage.forward, b.open = "embedding", forward, nil
	if stage.index > 0 {
		stage.Name = fmt.Sprint("block ", stage.index-1)
	}
	b.m.Stages = append(b.m.Stages, stage)
}

// head ends a decoder.
func (b *builder) head(tiedByDefault bool, forward Forward) {
	b.headWith("lm_head", nil, tiedByDefault, forward)
}

// headWith declares the head that predicts tokens.
func (b *builder) headWith(name string, bias *Weight, tiedByDefault bool, forward Forward) {
	m := b.m
	w := m.Tokens.Weight
	m.Head = b.stage()
	if b.flag("tie_word_embeddings", tiedByDefault) {
		m.Head.Weights = append(m.Head.Weights, w)
	} else {
		w = b.weight(name+".weight", RoleHead, normal(b.std), w.Shape...)
	}
	m.Output = b.output(name, w, bias, forward)
}

// output ends a head of the layers declared since the last stage.
func (b *builder) output(name string, weight, bias *Weight, forward Forward) *Output {
	o := &Output{Name: name, Weight: weight, Bias: bias, stage: b.stage()}
	o.stage.Name, o.stage.forward, b.open = "head", forward, nil
	o.Factors = func(_ *torch.Scope, _ *Pass, x *torch.Tensor) (_, _ *torch.Tensor) { return x, weight.Value }
	return o
}

// carry declares a linear layer that is not used, but that whoever loads the result may want.
func (b *builder) carry(name string, in, out int) {
	b.m.carried = append(b.m.carried,
		&Weight{Name: name + ".weight", Shape: []int{out, in}, Frozen: true, Storage: torch.Float32},
		&Weight{Name: name + ".bias", Shape: []int{out}, Frozen: true, Storage: torch.Float32})
}

type initializer = func(s *torch.Scope, shape []int) *torch.Tensor

func normal(std float64) initializer {
	return func(s *torch.Scope, shape []int) *torch.Tensor { return s.Op("mul_.Scalar", s.Randn(shape...), std) }
}

func constant(v float64) initializer {
	return func(s *torch.Scope, shape []int) *torch.Tensor { return s.Full(torch.Float32, v, shape...) }
}

func (b *builder) weight(name string, role Role, fresh initializer, shape ...int) *Weight {
	w := &Weight{Name: name, Shape: shape, Role: role, Storage: torch.Float32, fresh: fresh}
	b.m.Weights = append(b.m.Weights, w)
	b.stage().Weights = append(b.stage().Weights, w)
	return w
}

func (b *builder) linear(name string, part Part, in, out int, bias bool) *Linear {
	l := &Linear{Name: name, Part: part, In: in, Out: out, stage: b.stage()}
	l.Weight = b.weight(name+".weight", RoleLinear, normal(b.std), out, in)
	if bias {
		l.Bias = b.weight(name+".bias", RoleBias, constant(0), out)
	}
	l.Forward = func(s *torch.Scope, _ *Pass, x *torch.Tensor) *torch.Tensor {
		if l.Weight.transposed {
			return s.LinearT(x, l.Weight.Value, l.Bias.value())
		}
		return s.Linear(x, l.Weight.Value, l.Bias.value())
	}
	b.m.Linears = append(b.m.Linears, l)
	return l
}

// embedding declares a table. As in PyTorch, the row padding (-1 for none) starts as zeros and gets no
// gradient from being looked up.
func (b *builder) embedding(name string, rows, width, padding int) *Embedding {
	std := b.std
	w := b.weight(name+".weight", RoleEmbedding, func(s *torch.Scope, shape []int) *torch.Tensor {
		table := normal(std)(s, shape)
		if padding >= 0 {
			s.Op("zero_", s.Narrow(table, 0, padding, 1))
		}
		return table
	}, rows, width)
	return &Embedding{Name: name, Weight: w, Forward: func(s *torch.Scope, _ *Pass, ids *torch.Tensor) *torch.Tensor {
		return s.Embedding(w.Value, ids, padding)
	}}
}

// vocabulary holds an architecture's defaults. An id of -1 means none.
type vocabulary struct {
	size          int
	bos, eos, pad int32
	// padIsPlain says that the padding token's row is like any other.
	padIsPlain bool
}

// tokens declares the table of token vectors.
func (b *builder) tokens(name string, width int, v vocabulary) *Embedding {
	m := b.m
	m.sourceVocab = b.size("vocab_size", v.size, maxVocab)
	m.Vocab = max(m.Vocab, m.sourceVocab)
	m.BOS = int32(b.id("bos_token_id", v.bos))
	m.EOS = slices.DeleteFunc(b.ids("eos_token_id", v.eos), func(id int32) bool { return id < 0 })
	padding := b.id("pad_token_id", v.pad)
	if v.padIsPlain {
		padding = -1
	} else if padding >= m.Vocab {
		b.fail("pad_token_id", "%d lies outside the vocabulary of %d", padding, m.Vocab)
	}
	m.Tokens = b.embedding(name, m.Vocab, width, padding)
	return m.Tokens
}

// norm is a layer that puts out the type that it is asked for.
type norm func(s *torch.Scope, x *torch.Tensor, out torch.DType) *torch.Tensor

func (b *builder) layerNorm(name string, width int, eps float64, affine bool) norm {
	var weight, bias *Weight
	if affine {
		weight = b.weight(name+".weight", RoleNorm, constant(1), width)
		bias = b.weight(name+".bias", RoleNorm, constant(0), width)
	}
	return func(s *torch.Scope, x *torch.Tensor, out torch.DType) *torch.Tensor {
		return s.LayerNorm(x, weight.value(), bias.value(), eps, out)
	}
}

// rmsNorm declares a norm whose gain is offset plus its weight.
func (b *builder) rmsNorm(name string, width int, offset, eps float64) norm {
	weight := b.weight(name+".weight", RoleNorm, constant(1-offset), width)
	return func(s *torch.Scope, x *torch.Tensor, out torch.DType) *torch.Tensor {
		return s.RMSNorm(x, weight.Value, offset, eps, out)
	}
}

var activations = map[string]torch.Activation{
	"relu": torch.ReLU, "silu": torch.SiLU, "swish": torch.SiLU, "gelu": torch.GELU, "gelu_python": torch.GELU,
	"gelu_new": torch.GELUTanh, "gelu_fast": torch.GELUTanh, "gelu_pytorch_tanh": torch.GELUTanh,
}

func (b *builder) activation(key, fallback string) torch.Activation {
	name := b.text(key, fallback)
	f, ok := activations[name]
	if !ok {
		b.fail(key, "the activation %q is not supported; these are: %s", name, suggest.List(slices.Sorted(maps.Keys(activations))))
	}
	b.m.rectified = f == torch.ReLU
	return f
}

// heads views x as [tokens, heads, width].
func heads(s *torch.Scope, x *torch.Tensor, width int) *torch.Tensor {
	return s.Reshape(x, x.Dim(0), -1, width)
}
