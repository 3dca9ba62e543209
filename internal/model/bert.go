package model

import (
	"fmt"

	"github.com/flow/flow/internal/torch"
)

// bert is what sets the relatives of BERT apart.
type bert struct {
	vocabulary
	// afterPadding numbers the positions from the padding id on, and does not count padding tokens.
	afterPadding bool
	// These are the names of the head, and of the layers before its output.
	head, dense, norm string
	// plainHead uses GELU in the head whatever the blocks use.
	plainHead bool
}

func buildBERT(b *builder) {
	bert{
		vocabulary: vocabulary{size: 30522, bos: -1, eos: -1, pad: 0},
		head:       "cls.predictions", dense: "transform.dense", norm: "transform.LayerNorm",
	}.build(b)

	m := b.m
	m.HasNext = true
	if !b.nextSentence {
		b.carry("bert.pooler.dense", m.Hidden, m.Hidden)
		b.carry("cls.seq_relationship", m.Hidden, 2)
		return
	}
	m.class = "BertForPreTraining"
	pooler := b.linear("bert.pooler.dense", Projection, m.Hidden, m.Hidden, true)
	weight := b.weight("cls.seq_relationship.weight", RoleLinear, normal(b.std), 2, m.Hidden)
	bias := b.weight("cls.seq_relationship.bias", RoleBias, constant(0), 2)
	m.Next = b.output("cls.seq_relationship", weight, bias, func(s *torch.Scope, p *Pass, x *torch.Tensor) *torch.Tensor {
		return s.Op("tanh", pooler.Forward(s, p, s.Cast(x, p.Compute)))
	})
	m.Next.stage.index++ // so that its dropout differs from the other head's
	m.optional = append(m.optional, part{"pooler", []*Weight{pooler.Weight, pooler.Bias}}, part{"next-sentence head", []*Weight{weight, bias}})
}

func buildRoBERTa(b *builder) { roberta(b, 50265) }

func buildXLMRoBERTa(b *builder) { roberta(b, 30522) }

func roberta(b *builder, vocab int) {
	bert{
		vocabulary: vocabulary{size: vocab, bos: 0, eos: 2, pad: 1}, afterPadding: true,
		head: "lm_head", dense: "dense", norm: "layer_norm", plainHead: true,
	}.build(b)
	b.carry("roberta.pooler.dense", b.m.Hidden, b.m.Hidden)
}

func (e bert) build(b *builder) {
	m := b.m
	m.Encoder = true
	m.Hidden, m.Heads = b.size("hidden_size", 768, maxWidth), b.size("num_attention_heads", 12, maxHeads)
	m.Inner, m.TokenTypes = b.size("intermediate_size", 3072, 4*maxWidth), b.size("type_vocab_size", 2, maxVocab)
	m.KVHeads, m.HeadDim = m.Heads, m.Hidden/m.Heads
	b.divides("num_attention_heads", m.Heads, m.Hidden, "hidden_size")
	b.refuse("is_decoder", "using an encoder as a decoder")
	b.refuse("add_cross_attention", "cross-attention")
	if kind := b.text("position_embedding_type", "absolute"); kind != "absolute" {
		b.fail("position_embedding_type", "%q is not supported, only \"absolute\"", kind)
	}
	b.std = b.positive("initializer_range", 0.02)
	var (
		layers     = b.size("num_hidden_layers", 12, maxLayers)
		eps        = b.positive("layer_norm_eps", 1e-12)
		activation = b.activation("hidden_act", "gelu")
		drop       = b.rate("hidden_dropout_prob", 0.1)
		attention  = torch.AttentionOptions{Dropout: b.rate("attention_probs_dropout_prob", 0.1)}
	)
	newNorm := func(name string) norm { return b.layerNorm(name, m.Hidden, eps, true) }

	tokens := b.tokens(m.prefix+"embeddings.word_embeddings", m.Hidden, e.vocabulary)
	positions := e.positions(b)
	types := b.embedding(m.prefix+"embeddings.token_type_embeddings", m.TokenTypes, m.Hidden, -1)
	first := newNorm(m.prefix + "embeddings.LayerNorm")
	b.block(func(s *torch.Scope, p *Pass, _ *torch.Tensor) *torch.Tensor {
		x := s.Add(s.Add(tokens.Forward(s, p, p.ids), types.Forward(s, p, p.segments)), positions.Forward(s, p, p.positions))
		return p.dropout(s, first(s, x, torch.Float32), drop)
	})

	for i := range layers {
		at := fmt.Sprintf("%sencoder.layer.%d.", m.prefix, i)
		query := b.linear(at+"attention.self.query", Query, m.Hidden, m.Hidden, true)
		key := b.linear(at+"attention.self.key", Key, m.Hidden, m.Hidden, true)
		value := b.linear(at+"attention.self.value", Value, m.Hidden, m.Hidden, true)
		out := b.linear(at+"attention.output.dense", AttentionOut, m.Hidden, m.Hidden, true)
		norm1 := newNorm(at + "attention.output.LayerNorm")
		up := b.linear(at+"intermediate.dense", Up, m.Hidden, m.Inner, true)
		down := b.linear(at+"output.dense", Down, m.Inner, m.Hidden, true)
		norm2 := newNorm(at + "output.LayerNorm")
		b.block(func(s *torch.Scope, p *Pass, x *torch.Tensor) *torch.Tensor {
			h := s.Cast(x, p.Compute)
			project := func(l *Linear) *torch.Tensor { return heads(s, l.Forward(s, p, h), m.HeadDim) }
			h = p.attend(s, project(query), project(key), project(value), attention)
			if i == layers-1 && p.wanted != nil { // from here on no token looks at another
				x, h = s.Rows(x, p.wanted), s.Rows(h, p.wanted)
			}
			x = norm1(s, p.add(s, x, out.Forward(s, p, h), drop), torch.Float32)

			h = s.Activate(up.Forward(s, p, s.Cast(x, p.Compute)), activation)
			return norm2(s, p.add(s, x, down.Forward(s, p, h), drop), torch.Float32)
		})
	}

	inHead := activation
	if e.plainHead {
		inHead = torch.GELU
	}
	before := len(m.Weights)
	dense := b.linear(e.head+"."+e.dense, Projection, m.Hidden, m.Hidden, true)
	last := newNorm(e.head + "." + e.norm)
	bias := b.weight(e.head+".bias", RoleBias, constant(0), m.Vocab)
	b.headWith(e.head+".decoder", bias, true, func(s *torch.Scope, p *Pass, x *torch.Tensor) *torch.Tensor {
		return last(s, s.Activate(dense.Forward(s, p, s.Cast(x, p.Compute)), inHead), p.Compute)
	})
	// The bias has two names. Where nothing is tied, transformers 5 reads only the second.
	if bias.twin = e.head + ".decoder.bias"; !m.tied() {
		bias.Name, bias.twin = bias.twin, bias.Name
	}
	m.optional = append(m.optional, part{"masked-token head", m.Weights[before:len(m.Weights):len(m.Weights)]})
}

func (e bert) positions(b *builder) *Embedding {
	m, rows, padding := b.m, b.size("max_position_embeddings", 512, maxPositions), -1
	if e.afterPadding {
		if padding = b.id("pad_token_id", e.pad); padding < 0 || padding+1 >= rows {
			b.fail("pad_token_id", "the positions start after it, so it must be from 0 to %d", rows-2)
		}
		m.number = func(ids, positions []int64) {
			next := int64(padding)
			for i, id := range ids {
				if positions[i] = id; id != int64(padding) {
					next++
					positions[i] = next
				}
			}
		}
	}
	m.Positions = rows - padding - 1
	return b.embedding(m.prefix+"embeddings.position_embeddings", rows, m.Hidden, padding)
}
