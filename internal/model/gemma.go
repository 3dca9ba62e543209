package model

func buildGemma(b *builder) {
	const tanhForm = "gelu_pytorch_tanh"
	b.refuse("use_bidirectional_attention", "bidirectional attention")
	if b.get("hidden_act") == "gelu" {
		b.values["hidden_act"] = tanhForm
		b.m.notice(b.place("hidden_act") + ` says "gelu", but Gemma was trained with the tanh form; using that, as transformers does`)
	}
	// transformers 4 reads this key and transformers 5 the other, so they have to agree.
	if act := b.text("hidden_act", tanhForm); b.text("hidden_activation", act) != act {
		b.fail("hidden_activation", "%s differs from hidden_act (%q); make them the same", show(b.get("hidden_activation")), act)
	}
	bias := b.flag("attention_bias", false)
	llama{
		vocabulary: vocabulary{size: 256000, bos: 2, eos: 1, pad: 0},
		hidden:     3072, inner: 24576, layers: 28, heads: 16, kvHeads: 16, headDim: 256, positions: 8192,
		activation: tanhForm, tied: true,
		qkvBias: bias, outBias: bias, normOffset: 1, scaleTokens: true,
	}.build(b)
}
