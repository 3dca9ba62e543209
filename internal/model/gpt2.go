package model

import (
	"fmt"
	"math"

	"github.com/flow/flow/internal/torch"
)

func buildGPT2(b *builder) {
	for common, own := range map[string]string{
		"hidden_size": "n_embd", "num_hidden_layers": "n_layer", "num_attention_heads": "n_head", "max_position_embeddings": "n_positions",
	} {
		b.alias(common, own)
	}
	m := b.m
	m.Hidden, m.Heads = b.size("n_embd", 768, maxWidth), b.size("n_head", 12, maxHeads)
	m.Inner, m.Positions = b.size("n_inner", 4*m.Hidden, 4*maxWidth), b.size("n_positions", 1024, maxPositions)
	m.KVHeads, m.HeadDim = m.Heads, m.Hidden/m.Heads
	b.divides("n_head", m.Heads, m.Hidden, "n_embd")
	b.refuse("add_cross_attention", "cross-attention")
	b.flag("reorder_and_upcast_attn", false) // our scores are in fp32 either way
	b.std = b.positive("initializer_range", 0.02)
	var (
		layers        = b.size("n_layer", 12, maxLayers)
		eps           = b.positive("layer_norm_epsilon", 1e-5)
		activation    = b.activation("activation_function", "gelu_new")
		embedDrop     = b.rate("embd_pdrop", 0.1)
		attentionDrop = b.rate("attn_pdrop", 0.1)
		residualDrop  = b.rate("resid_pdrop", 0.1)
		scaleByWidth  = b.flag("scale_attn_weights", true)
		scaleByDepth  = b.flag("scale_attn_by_inverse_layer_idx", false)
	)
	// GPT-2's Conv1D is a linear layer stored as [in, out]. Those that write to the stream start smaller.
	conv := func(name string, part Part, in, out int) *Linear {
		l := b.linear(name, part, in, out, true)
		l.Weight.Shape, l.Weight.transposed = []int{in, out}, true
		if part == AttentionOut || part == Down {
			l.Weight.fresh = normal(b.std / math.Sqrt(float64(2*layers)))
		}
		return l
	}

	tokens := b.tokens("transformer.wte", m.Hidden, vocabulary{size: 50257, bos: 50256, eos: 50256, pad: -1, padIsPlain: true})
	positions := b.embedding("transformer.wpe", m.Positions, m.Hidden, -1)
	b.block(func(s *torch.Scope, p *Pass, _ *torch.Tensor) *torch.Tensor {
		return p.dropout(s, s.Add(tokens.Forward(s, p, p.ids), positions.Forward(s, p, p.positions)), embedDrop)
	})

	for i := range layers {
		at := fmt.Sprintf("transformer.h.%d.", i)
		norm1 := b.layerNorm(at+"ln_1", m.Hidden, eps, true)
		qkv := conv(at+"attn.c_attn", QueryKeyValue, m.Hidden, 3*m.Hidden)
		out := conv(at+"attn.c_proj", AttentionOut, m.Hidden, m.Hidden)
		norm2 := b.layerNorm(at+"ln_2", m.Hidden, eps, true)
		up := conv(at+"mlp.c_fc", Up, m.Hidden, m.Inner)
		down := conv(at+"mlp.c_proj", Down, m.Inner, m.Hidden)
		attention := torch.AttentionOptions{Scale: 1, Dropout: attentionDrop}
		if scaleByWidth {
			attention.Scale /= math.Sqrt(float64(m.HeadDim))
		}
		if scaleByDepth {
			attention.Scale /= float64(i + 1)
		}
		b.block(func(s *torch.Scope, p *Pass, x *torch.Tensor) *torch.Tensor {
			h := heads(s, qkv.Forward(s, p, norm1(s, x, p.Compute)), m.HeadDim)
			n := h.Dim(1) / 3
			parts := s.Split(h, 1, n, n, n)
			h = p.attend(s, parts[0], parts[1], parts[2], attention)
			x = p.add(s, x, out.Forward(s, p, h), residualDrop)

			h = s.Activate(up.Forward(s, p, norm2(s, x, p.Compute)), activation)
			return p.add(s, x, down.Forward(s, p, h), residualDrop)
		})
	}

	final := b.layerNorm("transformer.ln_f", m.Hidden, eps, true)
	b.head(true, func(s *torch.Scope, p *Pass, x *torch.Tensor) *torch.Tensor { return final(s, x, p.Compute) })
}
