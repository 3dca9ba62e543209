// The softmax loss and its gradient in one kernel. It includes no header, so NVRTC needs no toolkit.
// Each block takes one row, whose length divides by 8, and blockDim.x divides by 32.

#ifdef __CUDACC__
struct Half {
  unsigned short bits;
  __device__ float get() const { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
  __device__ void set(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
};
#endif

// By hand, because cards before Ampere have no instruction for it.
struct Brain {
  unsigned short bits;
  __device__ float get() const { return __uint_as_float(unsigned(bits) << 16); }
  __device__ void set(float x) {
    unsigned u = __float_as_uint(x);
    bits = x == x ? (u + 0x7fff + (u >> 16 & 1)) >> 16 : 0x7fc0;
  }
};

struct Single {
  float value;
  __device__ float get() const { return value; }
  __device__ void set(float x) { value = x; }
};

template <class T> struct alignas(16) Eight { T at[8]; };

// Sum stands for exp(peak)·total.
struct Sum {
  float peak, total;
  __device__ void add(float other_peak, float other_total) {
    float top = fmaxf(peak, other_peak);
    total = total * __expf(peak - top) + other_total * __expf(other_peak - top);
    peak = top;
  }
};

// Finite, so that the difference of two empty sums' peaks is not NaN.
#define FLOOR -3e38f

template <class T> __device__ void softmax_loss(T* logits, const long long* targets, float* losses, int columns, int vocabulary, int backward, float scale) {
  __shared__ Sum warps[32];
  logits += (long long)blockIdx.x * columns;
  Eight<T>* row = (Eight<T>*)logits;
  const int target = targets[blockIdx.x];
  const float right = logits[target].get();

  Sum sum = {FLOOR, 0};
  for (int i = threadIdx.x; i < columns / 8; i += blockDim.x) {
    const Eight<T> group = row[i];
    float peak = FLOOR, total = 0;
#pragma unroll
    for (int j = 0; j < 8; j++) if (8 * i + j < vocabulary) peak = fmaxf(peak, group.at[j].get());
#pragma unroll
    for (int j = 0; j < 8; j++) if (8 * i + j < vocabulary) total += __expf(group.at[j].get() - peak);
    sum.add(peak, total);
  }
  for (int lane = 16; lane > 0; lane /= 2) {
    const float peak = __shfl_xor_sync(~0u, sum.peak, lane), total = __shfl_xor_sync(~0u, sum.total, lane);
    sum.add(peak, total);
  }
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = warps[0];
  for (int i = 1; i < blockDim.x / 32; i++) sum.add(warps[i].peak, warps[i].total);
  if (threadIdx.x == 0) losses[blockIdx.x] = sum.peak - right + logf(sum.total);
  if (!backward) return;

  const float share = scale / sum.total;
  for (int i = threadIdx.x; i < columns / 8; i += blockDim.x) {
    Eight<T> group = row[i];
#pragma unroll
    for (int j = 0; j < 8; j++) {
      const int token = 8 * i + j;
      group.at[j].set(token < vocabulary ? __expf(group.at[j].get() - sum.peak) * share - (token == target ? scale : 0) : 0);
    }
    row[i] = group;
  }
}

#define LOSS(type, T)                                                                                                                             \
  extern "C" __global__ void loss_##type(T* logits, const long long* targets, float* losses, int columns, int vocabulary, int backward, float scale) { \
    softmax_loss(logits, targets, losses, columns, vocabulary, backward, scale);                                                                  \
  }
LOSS(float32, Single)
LOSS(float16, Half)
LOSS(bfloat16, Brain)
