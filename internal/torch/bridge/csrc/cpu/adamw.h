// The optimizer's passes over whole weights.
#pragma once
#include "vector.h"

namespace flow::cpu::FLOW_ISA {

constexpr int64_t kSpan = 256 * kMomentBlock;

template <class Task> void each_span(int64_t n, const Task& f) {
  parallel(pieces(n, kSpan), 0, [&](int64_t i, char*) { Task(f).operator()(i * kSpan, min(kSpan, n - i * kSpan)); });
}

inline double sum_squares(const float* x, int64_t n) {
  Buffer room(pieces(n, kSpan) * sizeof(double));
  double *parts = (double*)room.data, total = 0;
  each_span(n, [=](int64_t at, int64_t size) {
    const Row r = floats(x + at, size);
    F sums[4] = {};
    for (int64_t j = 0; j < size; j += 4 * W) FLOW_UNROLL for (int k = 0; k < 4; k++) sums[k] += r[j + k * W] * r[j + k * W];
    parts[at / kSpan] = sum(sums[0] + sums[1] + sums[2] + sums[3]);
  });
  for (int64_t i = 0; i < pieces(n, kSpan); i++) total += parts[i];
  return total;
}

FLOW_INLINE void update(const AdamW a, int64_t n, float* weights, const float* grads, float* means, float* squares) {
  const Row weight = floats(weights, n), grad = floats(grads, n), mean = floats(means, n), square = floats(squares, n);
  for (int64_t j = 0; j < n; j += W) {
    F g = grad[j] * a.grad_scale, m = mean[j], v = square[j];
    m += (g - m) * a.mean_rate, v += (g * g - v) * a.square_rate;
    mean.put(j, m), square.put(j, v);
    weight.put(j, weight[j] * a.keep - a.step_size * m / (sqrt(v) * a.root_scale + a.eps));
  }
}

inline void adamw(const AdamW& a, int64_t n, float* weight, const float* grad, float* mean, float* square) {
  each_span(n, [=](int64_t at, int64_t size) { update(a, size, weight + at, grad + at, mean + at, square + at); });
}

inline void expand(const Moment8 m, int64_t at, int64_t n, float* values) {
  const float scale = m.scales[at / kMomentBlock];
  for (int64_t j = 0; j < n; j++) values[j] = m.book[m.codes[at + j]] * scale;
}

inline void shrink(const Moment8 m, int64_t at, int64_t n, float* values) {
  const Row r = floats(values, n);
  F highest{};
  for (int64_t j = 0; j < n; j += W) highest = max(highest, abs(r[j]));
  const float scale = m.scales[at / kMomentBlock] = largest(highest);
  for (int64_t j = 0; j < n; j += W) r.put(j, scale > 0 ? r[j] / scale : F{});
  for (int64_t j = 0; j < n; j++) {
    uint8_t code = m.first[load<uint32_t>(values + j) >> 16];
    m.codes[at + j] = code + (values[j] > m.borders[code]);
  }
}

inline void adamw8(const AdamW& a, int64_t n, float* weight, const float* grad, Moment8 mean, Moment8 square) {
  each_span(n, [=](int64_t from, int64_t size) {
    float means[kMomentBlock], squares[kMomentBlock];
    for (int64_t at = from; at < from + size; at += kMomentBlock) {
      int64_t block = min(kMomentBlock, n - at);
      expand(mean, at, block, means), expand(square, at, block, squares);
      update(a, block, weight + at, grad + at, means, squares);
      shrink(mean, at, block, means), shrink(square, at, block, squares);
    }
  });
}

}  // namespace flow::cpu::FLOW_ISA
