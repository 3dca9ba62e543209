// Package keyed gives randomness that is a pure function of its keys, so that any value can be had
// without drawing those before it. Saved runs depend on these exact functions: never change one.
package keyed

// Hash mixes its keys into 64 well-spread bits.
func Hash(keys ...uint64) uint64 {
	var h uint64
	for _, k := range keys {
		h = scramble(h + golden + k)
	}
	return h
}

// Unit maps a hash to [0, 1).
func Unit(hash uint64) float64 { return float64(hash>>11) / (1 << 53) }

// Permutation returns the numbers below n in an order that key alone decides.
func Permutation(n int, key uint64) []int32 {
	order := make([]int32, n)
	for i := range order {
		key += golden
		j := scramble(key) % uint64(i+1)
		order[i] = order[j]
		order[j] = int32(i)
	}
	return order
}

const golden = 0x9e3779b97f4a7c15

// scramble is the finalizer of SplitMix64.
func scramble(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
