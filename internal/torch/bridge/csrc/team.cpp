// Lends libtorch's threads and memory to the loops under cpu/.
#include "team.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/arange.h>
#include <c10/core/CPUAllocator.h>

#include <atomic>

namespace flow::cpu {

namespace portable { extern const Loops loops; }
namespace avx2 { extern const Loops loops; }
namespace avx512 { extern const Loops loops; }
namespace avx512bf16 { extern const Loops loops; }

int64_t threads() { return at::get_num_threads(); }

Buffer::Buffer(size_t bytes) : data(static_cast<char*>(c10::GetCPUAllocator()->raw_allocate(bytes))) {}
Buffer::~Buffer() { c10::GetCPUAllocator()->raw_deallocate(data); }

// at::parallel_for is OpenMP inlined from a header, and using it here could load a second OpenMP beside
// libtorch's. An iterator over the threads' numbers reaches the copy of it inside libtorch.
void run(int64_t n, size_t scratch, void (*task)(const void*, int64_t, char*), const void* context) {
  const int64_t team = std::min(n, threads());
  scratch = (scratch + 63) / 64 * 64;
  Buffer memory(scratch * team);
  std::atomic<int64_t> next = 0;
  auto work = [&](int64_t member) {
    for (int64_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < n;) task(context, i, memory.data + member * scratch);
  };
  if (team <= 1) return work(0);
  Tensor members = at::arange(team, at::kLong);
  at::TensorIteratorConfig().add_const_input(members).build().for_each(
      [&](char** data, const int64_t*, int64_t, int64_t) { work(*reinterpret_cast<int64_t*>(data[0])); }, 1);
}

}  // namespace flow::cpu

namespace flow {
namespace {

thread_local const cpu::Loops* chosen;

void choose_loops(const std::string& name) {
  chosen = name == "portable" ? &cpu::portable::loops : nullptr;
#ifdef __x86_64__
  if (name == "avx2") chosen = &cpu::avx2::loops;
  if (name == "avx512") chosen = &cpu::avx512::loops;
  if (name == "avx512bf16") chosen = &cpu::avx512bf16::loops;
#endif
  TORCH_CHECK(chosen, "there are no loops for ", name);
}
FLOW_OP(choose_loops);

}  // namespace

const cpu::Loops& loops() {
  TORCH_CHECK(chosen, "this operator runs only on a CPU device's thread");
  return *chosen;
}

cpu::Type type_of(at::ScalarType type) {
  switch (type) {
    case at::kFloat: return cpu::kF32;
    case at::kBFloat16: return cpu::kBF16;
    case at::kHalf: return cpu::kF16;
    case at::kChar: return cpu::kI8;
    default: TORCH_CHECK(false, "cannot compute with ", type);
  }
}

Tensor as_rows(const Tensor& t) {
  if (!t.defined()) return t;
  Tensor rows = t.flatten(1);
  return rows.stride(1) == 1 ? rows : rows.contiguous();
}

cpu::Matrix matrix(const Tensor& t) {
  if (!t.defined()) return {};
  TORCH_CHECK(t.is_cpu() && t.dim() == 2, "expected a matrix in host memory, not ", t.sizes());
  int64_t row_step = t.stride(0), col_step = t.size(1) <= 1 ? 1 : t.stride(1);
  TORCH_CHECK(col_step == 1 || row_step == 1 || t.size(0) <= 1, "neither the rows nor the columns are contiguous");
  return {static_cast<char*>(t.data_ptr()), type_of(t.scalar_type()), t.size(0), t.size(1), row_step, col_step};
}

Tensor as_floats(const Tensor& t) { return t.defined() ? t.to(at::kFloat).contiguous() : t; }

float* floats(const Tensor& t) {
  if (!t.defined()) return nullptr;
  TORCH_CHECK(t.is_cpu() && t.is_contiguous(), "expected a contiguous tensor in host memory");
  return t.data_ptr<float>();
}

Tensor empty_as(const Tensor& t, at::ScalarType type) { return t.new_empty(t.sizes(), t.options().dtype(type)); }

Tensor zero_parts(const Tensor& x) {
  return x.new_zeros({std::clamp<int64_t>(x.size(0) / 64, 1, 64), x.size(1)}, x.options().dtype(at::kFloat));
}

}  // namespace flow
