package train

import (
	"github.com/klauspost/cpuid/v2"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/flow/flow/internal/torch"
)

// host describes the CPU without loading libtorch.
func host() torch.Info {
	info := torch.Info{Name: "cpu", FastBF16: cpuid.CPU.Supports(cpuid.AVX512BF16) || cpuid.CPU.Supports(cpuid.AMXBF16)}
	if memory, err := mem.VirtualMemory(); err == nil {
		info.TotalMemory = int64(memory.Total)
	}
	return info
}
