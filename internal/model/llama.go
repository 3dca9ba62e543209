package model

import (
	"cmp"
	"fmt"
	"math"

	"github.com/flow/flow/internal/torch"
)

// llama is what sets the relatives of Llama apart. The sizes are the defaults for keys left out;
// kvHeads and headDim follow from the others when zero.
type llama struct {
	vocabulary
	hidden, inner, layers, heads, kvHeads, headDim, positions int
	activation                                                string
	tied                                                      bool

	qkvBias, outBias, mlpBias bool
	headNorms                 bool
	// normOffset is added to each norm's weight, and scaleTokens multiplies the embedding by √hidden.
	normOffset  float64
	scaleTokens bool
	// windows returns each block's sliding window, or 0. It may be nil.
	windows func(layers int) []int
}

func buildLlama(b *builder) {
	b.size("pretraining_tp", 1, maxHeads) // only a record of how it was trained
	bias := b.flag("attention_bias", false)
	llama{
		vocabulary: vocabulary{size: 32000, bos: 1, eos: 2, pad: -1},
		hidden:     4096, inner: 11008, layers: 32, heads: 32, positions: 2048, activation: "silu",
		qkvBias: bias, outBias: bias, mlpBias: b.flag("mlp_bias", false),
	}.build(b)
}

func (l llama) build(b *builder) {
	m := b.m
	m.Hidden, m.Heads = b.size("hidden_size", l.hidden, maxWidth), b.size("num_attention_heads", l.heads, maxHeads)
	m.Inner, m.Positions = b.size("intermediate_size", l.inner, 4*maxWidth), b.size("max_position_embeddings", l.positions, maxPositions)
	if b.has("num_key_value_heads") {
		l.kvHeads = 0 // null means one for each head
	}
	m.KVHeads = b.size("num_key_value_heads", cmp.Or(l.kvHeads, m.Heads), maxHeads)
	m.HeadDim = b.size("head_dim", cmp.Or(l.headDim, m.Hidden/m.Heads), maxHeads)
	m.Gated, m.HeadNorms = true, l.headNorms
	b.divides("num_key_value_heads", m.KVHeads, m.Heads, "num_attention_heads")
	if m.Type == "llama" {
		b.divides("num_attention_heads", m.Heads, m.Hidden, "hidden_size")
	}
	m.rope = b.rope()
	b.std = b.positive("initializer_range", 0.02)
	var (
		windows    = make([]int, b.size("num_hidden_layers", l.layers, maxLayers))
		eps        = b.positive("rms_norm_eps", 1e-6)
		activation = b.activation("hidden_act", l.activation)
		drop       = b.rate("attention_dropout", 0)
	)
	if l.windows != nil {
		windows = l.windows(len(windows))
	}
	newNorm := func(name string, width int) norm { return b.rmsNorm(name, width, l.normOffset, eps) }

	tokens := b.tokens("model.embed_tokens", m.Hidden, l.vocabulary)
	b.block(func(s *torch.Scope, p *Pass, _ *torch.Tensor) *torch.Tensor {
		x := tokens.Forward(s, p, p.ids)
		if l.scaleTokens {
			x = s.Scale(x, math.Sqrt(float64(m.Hidden)))
		}
		return x
	})

	for i, window := range windows {
		at := fmt.Sprintf("model.layers.%d.", i)
		norm1 := newNorm(at+"input_layernorm", m.Hidden)
		query := b.linear(at+"self_attn.q_proj", Query, m.Hidden, m.Heads*m.HeadDim, l.qkvBias)
		key := b.linear(at+"self_attn.k_proj", Key, m.Hidden, m.KVHeads*m.HeadDim, l.qkvBias)
		value := b.linear(at+"self_attn.v_proj", Value, m.Hidden, m.KVHeads*m.HeadDim, l.qkvBias)
		out := b.linear(at+"self_attn.o_proj", AttentionOut, m.Heads*m.HeadDim, m.Hidden, l.outBias)
		var queryNorm, keyNorm norm
		if l.headNorms {
			queryNorm, keyNorm = newNorm(at+"self_attn.q_norm", m.HeadDim), newNorm(at+"self_attn.k_norm", m.HeadDim)
		}
		norm2 := newNorm(at+"post_attention_layernorm", m.Hidden)
		gate := b.linear(at+"mlp.gate_proj", Gate, m.Hidden, m.Inner, l.mlpBias)
		up := b.linear(at+"mlp.up_proj", Up, m.Hidden, m.Inner, l.mlpBias)
		down := b.linear(at+"mlp.down_proj", Down, m.Inner, m.Hidden, l.mlpBias)
		b.block(func(s *torch.Scope, p *Pass, x *torch.Tensor) *torch.Tensor {
			h := norm1(s, x, p.Compute)
			project := func(l *Linear) *torch.Tensor { return heads(s, l.Forward(s, p, h), m.HeadDim) }
			q, k, v := project(query), project(key), project(value)
			if l.headNorms {
				q, k = queryNorm(s, q, p.Compute), keyNorm(s, k, p.Compute)
			}
			q, k = s.Rotary(q, p.cos, p.sin), s.Rotary(k, p.cos, p.sin)
			h = p.attend(s, q, k, v, torch.AttentionOptions{Window: window, Dropout: drop})
			x = p.add(s, x, out.Forward(s, p, h), 0)

			h = norm2(s, x, p.Compute)
			h = s.Gated(gate.Forward(s, p, h), up.Forward(s, p, h), activation)
			return p.add(s, x, down.Forward(s, p, h), 0)
		})
	}

	final := newNorm("model.norm", m.Hidden)
	b.head(l.tied, func(s *torch.Scope, p *Pass, x *torch.Tensor) *torch.Tensor { return final(s, x, p.Compute) })
}
