package torch

import (
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/klauspost/cpuid/v2"
	"github.com/shirou/gopsutil/v4/mem"
)

func hostInfo() Info {
	cpu := cpuid.CPU
	return Info{
		Name: "cpu", Model: cpu.BrandName, Threads: defaultThreads(), TotalMemory: hostMemory(),
		FastBF16: cpu.Supports(cpuid.AVX512BF16) || cpu.Supports(cpuid.AMXBF16),
	}
}

func defaultThreads() int {
	if n, err := strconv.Atoi(os.Getenv("OMP_NUM_THREADS")); err == nil && n > 0 {
		return n
	}
	// GOMAXPROCS knows of affinity and CPU quotas. Two threads on one core share its multipliers.
	n := runtime.GOMAXPROCS(0)
	if cores := physicalCores(); cores > 0 {
		n = min(n, cores)
	}
	return n
}

// physicalCores returns 0 where the system does not say.
func physicalCores() int {
	files, _ := filepath.Glob("/sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list")
	cores := map[string]bool{}
	for _, file := range files {
		if siblings, err := os.ReadFile(file); err == nil {
			cores[string(siblings)] = true
		}
	}
	return len(cores)
}

// hostMemory is the machine's memory, or the tightest limit of the cgroups around this process.
func hostMemory() int64 {
	var total int64
	if memory, err := mem.VirtualMemory(); err == nil {
		total = int64(memory.Total)
	}
	groups, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || (fields[1] != "" && fields[1] != "memory") {
			continue
		}
		for group := path.Clean("/" + fields[2]); ; group = path.Dir(group) {
			for _, file := range []string{group + "/memory.max", "/memory" + group + "/memory.limit_in_bytes"} {
				text, _ := os.ReadFile("/sys/fs/cgroup" + file)
				if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && limit < total {
					total = limit
				}
			}
			if group == "/" {
				break
			}
		}
	}
	return total
}
