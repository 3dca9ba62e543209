package model

import (
	"fmt"

	"github.com/flow/flow/internal/torch"
)

// optPositionOffset is the number of rows that OPT leaves unused at the start of its position table.
const optPositionOffset = 2

// buildOPT covers opt-350m too, whose norms follow each branch and whose embedding is narrower than its stream.
func buildOPT(b *builder) {
	m := b.m
	m.Hidden, m.Heads = b.size("hidden_size", 768, maxWidth), b.size("num_attention_heads", 12, maxHeads)
	m.Inner, m.Positions = b.size("ffn_dim", 3072, 4*maxWidth), b.size("max_position_embeddings", 2048, maxPositions)
	m.KVHeads, m.HeadDim = m.Heads, m.Hidden/m.Heads
	b.divides("num_attention_heads", m.Heads, m.Hidden, "hidden_size")
	b.refuse("layerdrop", "dropping whole layers (set step.config.layerdrop to 0)")
	b.std = b.positive("init_std", 0.02)
	var (
		layers      = b.size("num_hidden_layers", 12, maxLayers)
		width       = b.size("word_embed_proj_dim", m.Hidden, maxWidth)
		normFirst   = b.flag("do_layer_norm_before", true)
		noFinalNorm = b.flag("_remove_final_layer_norm", false)
		affine      = b.flag("layer_norm_elementwise_affine", true)
		bias        = b.flag("enable_bias", true)
		activation  = b.activation("activation_function", "relu")
		drop        = b.rate("dropout", 0.1)
		attention   = torch.AttentionOptions{Dropout: b.rate("attention_dropout", 0)}
	)
	newNorm := func(name string) norm { return b.layerNorm(name, m.Hidden, 1e-5, affine) }
	residual := func(s *torch.Scope, p *Pass, x *torch.Tensor, n norm, branch func(*torch.Tensor) *torch.Tensor) *torch.Tensor {
		if normFirst {
			return p.add(s, x, branch(n(s, x, p.Compute)), drop)
		}
		return n(s, p.add(s, x, branch(s.Cast(x, p.Compute)), drop), torch.Float32)
	}

	tokens := b.tokens("model.decoder.embed_tokens", width, vocabulary{size: 50272, bos: 2, eos: 2, pad: 1})
	positions := b.embedding("model.decoder.embed_positions", m.Positions+optPositionOffset, m.Hidden, -1)
	var projectIn, projectOut *Linear
	if width != m.Hidden {
		projectIn = b.linear("model.decoder.project_in", Projection, width, m.Hidden, false)
	}
	b.block(func(s *torch.Scope, p *Pass, _ *torch.Tensor) *torch.Tensor {
		x := tokens.Forward(s, p, p.ids)
		if projectIn != nil {
			x = projectIn.Forward(s, p, s.Cast(x, p.Compute))
		}
		return p.add(s, positions.Forward(s, p, s.Op("add.Scalar", p.positions, optPositionOffset)), x, 0)
	})

	for i := range layers {
		at := fmt.Sprintf("model.decoder.layers.%d.", i)
		norm1 := newNorm(at + "self_attn_layer_norm")
		query := b.linear(at+"self_attn.q_proj", Query, m.Hidden, m.Hidden, bias)
		key := b.linear(at+"self_attn.k_proj", Key, m.Hidden, m.Hidden, bias)
		value := b.linear(at+"self_attn.v_proj", Value, m.Hidden, m.Hidden, bias)
		out := b.linear(at+"self_attn.out_proj", AttentionOut, m.Hidden, m.Hidden, bias)
		norm2 := newNorm(at + "final_layer_norm")
		up := b.linear(at+"fc1", Up, m.Hidden, m.Inner, bias)
		down := b.linear(at+"fc2", Down, m.Inner, m.Hidden, bias)
		b.block(func(s *torch.Scope, p *Pass, x *torch.Tensor) *torch.Tensor {
			x = residual(s, p, x, norm1, func(h *torch.Tensor) *torch.Tensor {
				project := func(l *Linear) *torch.Tensor { return heads(s, l.Forward(s, p, h), m.HeadDim) }
				return out.Forward(s, p, p.attend(s, project(query), project(key), project(value), attention))
			})
			return residual(s, p, x, norm2, func(h *torch.Tensor) *torch.Tensor {
				return down.Forward(s, p, s.Activate(up.Forward(s, p, h), activation))
			})
		})
	}

	final := norm((*torch.Scope).Cast)
	if normFirst && !noFinalNorm {
		final = newNorm("model.decoder.final_layer_norm")
	}
	if width != m.Hidden {
		projectOut = b.linear("model.decoder.project_out", Projection, m.Hidden, width, false)
	}
	b.head(true, func(s *torch.Scope, p *Pass, x *torch.Tensor) *torch.Tensor {
		x = final(s, x, p.Compute)
		if projectOut != nil {
			x = projectOut.Forward(s, p, x)
		}
		return x
	})
}
