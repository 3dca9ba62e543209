package model

func buildQwen2(b *builder) {
	l := qwen(b)
	l.qkvBias = true
	l.build(b)
}

func buildQwen3(b *builder) {
	l, bias := qwen(b), b.flag("attention_bias", false)
	l.qkvBias, l.outBias, l.headNorms, l.headDim = bias, bias, true, 128
	l.build(b)
}

func qwen(b *builder) llama {
	return llama{
		vocabulary: vocabulary{size: 151936, bos: -1, eos: -1, pad: -1},
		hidden:     4096, inner: 22016, layers: 32, heads: 32, kvHeads: 32, positions: 32768, activation: "silu",
		windows: b.qwenWindows,
	}
}

func (b *builder) qwenWindows(layers int) []int {
	// transformers saves layer_types as it derived it, so it must not outrank what it came from.
	for _, key := range []string{"num_hidden_layers", "use_sliding_window", "sliding_window", "max_window_layers"} {
		if b.overridden[key] && !b.overridden["layer_types"] {
			delete(b.values, "layer_types")
		}
	}
	window, first := b.slidingWindow(), b.whole("max_window_layers", 28, 0, maxLayers)
	if !b.flag("use_sliding_window", false) {
		window = 0
	}
	windows := make([]int, layers)
	kinds := typed[[]any](b.config, "layer_types", nil, "a list")
	if kinds != nil && len(kinds) != layers {
		b.fail("layer_types", "it lists %d layers, and num_hidden_layers says %d", len(kinds), layers)
		return windows
	}
	for i := range windows {
		switch {
		case kinds == nil && i < first, kinds != nil && kinds[i] == "full_attention":
		case kinds == nil, kinds[i] == "sliding_attention" && window > 0:
			windows[i] = window
		default:
			b.fail("layer_types", "%s must be full_attention, or sliding_attention with use_sliding_window", show(kinds[i]))
			return windows
		}
	}
	return windows
}
