// The caching allocator behind every CPU tensor.
#pragma once
#include <cstdint>

namespace flow {

struct MemoryUse {
  int64_t allocated, peak, reserved;
};

void install_allocator();
MemoryUse cpu_memory();
void reset_cpu_peak();
// trim_cpu_memory returns all free pages to the kernel.
void trim_cpu_memory();

}  // namespace flow
