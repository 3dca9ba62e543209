package model

import "slices"

func buildMistral(b *builder) {
	b.refuse("layer_types", "a kind of attention for each layer (Ministral)")
	window := b.slidingWindow()
	llama{
		vocabulary: vocabulary{size: 32000, bos: 1, eos: 2, pad: -1},
		hidden:     4096, inner: 14336, layers: 32, heads: 32, kvHeads: 8, positions: 131072, activation: "silu",
		windows: func(layers int) []int { return slices.Repeat([]int{window}, layers) },
	}.build(b)
}

// slidingWindow returns 0 for null, which turns the window off.
func (b *builder) slidingWindow() int {
	if b.has("sliding_window") {
		return b.size("sliding_window", 0, maxPositions)
	}
	return b.size("sliding_window", 4096, maxPositions)
}
