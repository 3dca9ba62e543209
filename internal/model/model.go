// Package model owns the architectures: their configs, their weights under Hugging Face's names, their
// forward maths, and the LoRA and int8 layers that wrap them. A model is an embedding, blocks and a
// head, over activations of [tokens, hidden] with no padding. It is built as shapes, with no libtorch,
// and filled afterwards. It must not know about optimizers, batches or the order of a backward pass.
package model

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/flow/flow/internal/suggest"
	"github.com/flow/flow/internal/torch"
)

type architecture struct {
	build func(*builder)
	// class is transformers' class, and prefix what it puts before the names of the base model's weights.
	class, prefix string
	// targets are the layers that peft adapts by default.
	targets []string
}

var queryAndValue = []string{"q_proj", "v_proj"}

var encoderTargets = []string{"query", "value"}

var architectures = map[string]architecture{
	"gpt2":    {buildGPT2, "GPT2LMHeadModel", "transformer.", []string{"c_attn"}},
	"opt":     {buildOPT, "OPTForCausalLM", "model.", queryAndValue},
	"llama":   {buildLlama, "LlamaForCausalLM", "model.", queryAndValue},
	"mistral": {buildMistral, "MistralForCausalLM", "model.", queryAndValue},
	"gemma":   {buildGemma, "GemmaForCausalLM", "model.", queryAndValue},
	"qwen2":   {buildQwen2, "Qwen2ForCausalLM", "model.", queryAndValue},
	"qwen3":   {buildQwen3, "Qwen3ForCausalLM", "model.", queryAndValue},

	"bert":        {buildBERT, "BertForMaskedLM", "bert.", encoderTargets},
	"roberta":     {buildRoBERTa, "RobertaForMaskedLM", "roberta.", encoderTargets},
	"xlm-roberta": {buildXLMRoBERTa, "XLMRobertaForMaskedLM", "roberta.", encoderTargets},
}

var floatTypes = map[string]torch.DType{"float32": torch.Float32, "bfloat16": torch.BFloat16, "float16": torch.Float16}

// Sizes are what the cost of a model follows from.
type Sizes struct {
	Vocab, Positions        int
	Hidden, Inner           int
	Heads, KVHeads, HeadDim int
	// Gated is an MLP with a gate, and HeadNorms a norm on each query and key.
	Gated, HeadNorms bool
	// TokenTypes is the number of segments that an encoder tells apart.
	TokenTypes int
}

// Model is a language model.
type Model struct {
	// Type is config.json's model_type.
	Type string
	Sizes
	// Encoder says that every token sees the whole of its sequence, and HasNext that the architecture can
	// have a next-sentence head.
	Encoder, HasNext bool
	// EOS holds the stop tokens. BOS is -1 if there is none.
	EOS []int32
	BOS int32
	// DType is the type that the source keeps its weights in, and an export will.
	DType torch.DType

	// Stages are the embedding and then the blocks.
	Stages []*Stage
	// Head turns the last block's output into what Output multiplies.
	Head *Stage
	// Weights lists each weight once, those of an adapter last.
	Weights []*Weight

	// These are the layers that can be wrapped.
	Linears []*Linear
	Tokens  *Embedding
	Output  *Output
	// Next is the next-sentence head's output layer. It is nil unless Options asked for it.
	Next *Output

	architecture
	dir                string
	config, generation *config
	sourceVocab        int
	rope               *rope
	adapter            *adapter
	notice             func(string)
	// rectified says that the activation is ReLU.
	rectified bool
	// number, if set, writes the positions of one sequence's tokens in place of 0, 1, 2 and so on.
	number func(ids, positions []int64)
	// optional are the parts that start fresh if a checkpoint has none of their weights.
	optional []part
	// carried are weights that training does not use. Those that the source has are written out again.
	carried []*Weight
}

// part is some weights that belong together.
type part struct {
	name    string
	weights []*Weight
}

// Options vary a model from its config.json.
type Options struct {
	// Config overrides keys.
	Config map[string]any
	// Vocab grows the embedding and the head to this many rows if they have fewer.
	Vocab int
	// NextSentence adds that head, if the architecture has one.
	NextSentence bool
	// Notice may be nil.
	Notice func(string)
}

// New builds the model of dir/config.json as shapes. It reports every fault of the config at once.
func New(dir string, opts Options) (*Model, error) {
	c, err := readConfig(dir, "config.json")
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("step.model: %s has no config.json, so it is not a Hugging Face model folder", dir)
	} else if err != nil {
		return nil, err
	}
	if err := c.override(opts.Config); err != nil {
		return nil, err
	}
	m := &Model{Type: c.text("model_type", ""), dir: dir, config: c, notice: opts.Notice}
	if m.notice == nil {
		m.notice = func(string) {}
	}
	var known bool
	if m.architecture, known = architectures[m.Type]; !known {
		return nil, fmt.Errorf("%s: the architecture %q is not supported; these are: %s",
			c.place("model_type"), m.Type, suggest.List(slices.Sorted(maps.Keys(architectures))))
	}
	if opts.Vocab > maxVocab {
		return nil, fmt.Errorf("a vocabulary of %d tokens is more than the %d supported", opts.Vocab, maxVocab)
	}
	m.Vocab = opts.Vocab
	m.build(&builder{config: c, m: m, nextSentence: opts.NextSentence})

	c.refuse("quantization_config", "a model stored quantized (use the original, with step.quantize)")
	c.refuse("pruned_heads", "pruning heads")
	c.refuse("per_layer_config", "a config for each layer")
	if m.Encoder {
		c.refuse("is_causal", "causal attention in an encoder")
	} else if !c.flag("is_causal", true) {
		c.fail("is_causal", "bidirectional attention in a decoder is not supported")
	}
	c.flag("use_cache", true)
	if m.DType, known = floatTypes[c.text("dtype", "float32")]; !known {
		c.fail("dtype", "%s must be float32, bfloat16 or float16", show(c.get("dtype")))
	}
	if err := errors.Join(c.finish(), m.readGeneration()); err != nil {
		return nil, err
	}
	return m, nil
}

// readGeneration keeps generation_config.json, which chat models use to add stop tokens.
func (m *Model) readGeneration() (err error) {
	if m.generation, err = readConfig(m.dir, "generation_config.json"); errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, key := range []string{"bos_token_id", "eos_token_id", "pad_token_id"} {
		if m.config.overridden[key] {
			m.generation.values[key] = m.config.values[key]
		}
	}
	for _, id := range m.generation.ids("eos_token_id") {
		if !slices.Contains(m.EOS, id) {
			m.EOS = append(m.EOS, id)
		}
	}
	return m.generation.finish()
}

// Trainable returns the weights that are not frozen.
func (m *Model) Trainable() []*Weight {
	return slices.DeleteFunc(slices.Clone(m.Weights), func(w *Weight) bool { return w.Frozen })
}

// String tells apart models whose trained weights cannot stand in for each other.
func (m *Model) String() string {
	text := fmt.Sprintf("%s (%d blocks, %d heads, width %d, %d tokens, %d base parameters)",
		m.Type, len(m.Stages)-1, m.Heads, m.Hidden, m.Vocab, Count(m.base()))
	if m.Next != nil {
		text += " for the objective mlm+nsp"
	}
	if a := m.adapter; a != nil {
		text += fmt.Sprintf(" with LoRA (rank %d, alpha %v, %d parameters)", a.Rank, a.Alpha, Count(m.Weights)-Count(m.base()))
	}
	return text
}

// Count is the number of elements in the weights.
func Count(weights []*Weight) (n int64) {
	for _, w := range weights {
		n += w.Len()
	}
	return n
}

// Free releases the weights.
func (m *Model) Free() {
	for _, w := range slices.Concat(m.Weights, m.carried) {
		w.Value.Free()
		w.scales.Free()
		w.Value, w.scales = nil, nil
	}
}

// Role says what a weight is for.
type Role string

// A weight that the head shares with the embedding has the embedding's role.
const (
	RoleLinear    Role = "linear"
	RoleBias      Role = "bias"
	RoleNorm      Role = "norm"
	RoleEmbedding Role = "embedding"
	RoleHead      Role = "head"
)

// Weight is a named tensor of a model.
type Weight struct {
	Name   string
	Shape  []int
	Role   Role
	Frozen bool
	// Storage is its type in memory. Only a frozen weight has another than Float32.
	Storage torch.DType
	// Value is nil until the model is filled. An Int8 value is [out, in] whatever Shape says.
	Value *torch.Tensor

	scales     *torch.Tensor // of each Int8 row
	transposed bool          // Shape is [in, out]
	twin       string        // a second name in files
	// growsByZeros starts the rows of new tokens at zero instead of at the mean.
	growsByZeros bool
	ofAdapter    bool
	fresh        func(s *torch.Scope, shape []int) *torch.Tensor
}

// Len is the number of elements.
func (w *Weight) Len() int64 {
	n := int64(1)
	for _, d := range w.Shape {
		n *= int64(d)
	}
	return n
}

// value lets a layer pass on a weight that it may not have.
func (w *Weight) value() *torch.Tensor {
	if w == nil {
		return nil
	}
	return w.Value
}

// Forward is the maths of a stage or a layer.
type Forward func(s *torch.Scope, p *Pass, x *torch.Tensor) *torch.Tensor

// Stage is the part of a model between two borders. Recomputation and sharding attach at the borders.
type Stage struct {
	Name string
	// Weights are those that the stage reads. A tied weight is in two stages.
	Weights []*Weight

	index   int
	forward Forward
}

// Forward runs the stage in a scope of its own. The embedding takes no x. Running it again with the
// same pass draws the same dropout.
func (st *Stage) Forward(s *torch.Scope, p *Pass, x *torch.Tensor) *torch.Tensor {
	p.stage, p.draws = st.index, 0
	return s.Compute(func(s *torch.Scope) *torch.Tensor { return st.forward(s, p, x) })
}

// Trains reports whether any of the stage's weights is trainable.
func (st *Stage) Trains() bool {
	return slices.ContainsFunc(st.Weights, func(w *Weight) bool { return !w.Frozen })
}
