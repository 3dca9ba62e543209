package torch

import "github.com/klauspost/cpuid/v2"

// instructionSets lists the forms of the bridge's loops that this CPU runs, from the slowest to the fastest.
func instructionSets() []string {
	sets := []string{"portable"}
	for _, set := range []struct {
		name  string
		needs []cpuid.FeatureID
	}{
		{"avx2", []cpuid.FeatureID{cpuid.AVX2, cpuid.FMA3, cpuid.F16C}},
		{"avx512", []cpuid.FeatureID{cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512DQ, cpuid.AVX512VL}},
		{"avx512bf16", []cpuid.FeatureID{cpuid.AVX512BF16}},
	} {
		if !cpuid.CPU.Supports(set.needs...) {
			break
		}
		sets = append(sets, set.name)
	}
	return sets
}

// useLoops has the fused operators run the bridge's loops for one instruction set.
func (s *Scope) useLoops(set string) {
	s.call("flow::choose_loops", set)
	s.device.loops = true
	// libtorch's products are the faster ones without AVX2, and on the matrix unit of newer Xeons.
	vectors := set != "portable"
	s.device.products = map[DType]bool{Float32: vectors, Float16: vectors, BFloat16: vectors && !cpuid.CPU.Supports(cpuid.AMXBF16)}
}
