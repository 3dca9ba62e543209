// Runs the kernels' own text on the CPU. Each GPU thread is a coroutine that yields where threads meet.
#define _XOPEN_SOURCE 700
#include <c10/util/Half.h>
#include <ucontext.h>

#include <bit>
#include <cmath>
#include <mutex>
#include <vector>

namespace {

struct { int x; } threadIdx, blockIdx, blockDim;
ucontext_t scheduler;
std::vector<ucontext_t> threads;
std::vector<float> offered;

void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }

float __shfl_xor_sync(unsigned, float value, int lane) {
  offered[threadIdx.x] = value;
  __syncthreads();
  value = offered[threadIdx.x ^ lane];
  __syncthreads();
  return value;
}

struct Half {
  c10::Half value;
  float get() const { return value; }
  void set(float x) { value = x; }
};

}  // namespace

#define __device__
#define __global__ __attribute__((visibility("default")))
#define __shared__ static
#define __expf expf
#define __uint_as_float std::bit_cast<float>
#define __float_as_uint std::bit_cast<unsigned>
#include "loss.cu"

using Kernel = void(uint64_t logits, uint64_t targets, uint64_t losses, int columns, int vocabulary, int backward, float scale);

// launch returns what a GPU would object to.
extern "C" __global__ const char* launch(Kernel* kernel, int64_t blocks, int64_t size, const uint64_t* args) {
  if (blocks < 1 || size % 32 != 0 || size > 1024) return "invalid configuration";
  if (args[0] % 16 != 0 || args[3] % 8 != 0) return "misaligned address";
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  constexpr size_t stack = 32 << 10;
  static std::vector<char> stacks(1024 * stack);
  static struct { Kernel* kernel; const uint64_t* args; int running; } job;
  threads.resize(size), offered.resize(size), blockDim.x = size;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    job = {kernel, args, int(size)};
    for (int i = 0; i < size; i++) {
      getcontext(&threads[i]);
      threads[i].uc_stack.ss_sp = &stacks[i * stack], threads[i].uc_stack.ss_size = stack, threads[i].uc_link = &scheduler;
      makecontext(&threads[i], [] {
        auto a = job.args;
        job.kernel(a[0], a[1], a[2], a[3], a[4], a[5], std::bit_cast<float>(uint32_t(a[6])));
        job.running--;
      }, 0);
    }
    while (job.running == size)
      for (threadIdx.x = 0; threadIdx.x < size; threadIdx.x++) swapcontext(&scheduler, &threads[threadIdx.x]);
    if (job.running != 0) return "some threads wait for others that have ended";
  }
  return "";
}
