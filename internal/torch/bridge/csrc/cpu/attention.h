// Attention, one head of one document a task. Only a block of queries has its scores at any time, and
// the backward pass computes them again, dropout included.
#pragma once
#include "tile.h"

namespace flow::cpu::FLOW_ISA {

constexpr int64_t kQueries = 64;
static_assert(kQueries % kPanel == 0);

// Head is one task's share of an Attention, and hands out its scratch memory.
struct Head {
  Head(const Attention& all, int64_t task, char* scratch) : a(all), compute(all.q.type), next((float*)scratch) {
    int64_t heads = a.q.cols / a.width, document = task / heads;
    head = task % heads, first_query = a.query_offsets[document], first_key = a.key_offsets[document];
    queries = a.query_offsets[document + 1] - first_query, keys = a.key_offsets[document + 1] - first_key;
    int64_t shared = head / (a.q.cols / a.k.cols) * a.width;
    k = part(a.k, first_key, keys, shared, a.width), v = part(a.v, first_key, keys, shared, a.width);
    step = padded(keys), width = padded(a.width);
  }

  // padded is room for a row of n in any layout.
  static int64_t padded(int64_t n) { return round_up(n, kQueries) + 16; }

  // run makes room for so many buffers of the size [keys, width], and of the size [kQueries, keys or width].
  template <class Task> static void run(const Attention& a, int64_t whole, int64_t blocks, const Task& task) {
    int64_t keys = 0, width = padded(a.width);
    for (int64_t i = 0; i < a.documents; i++) keys = max(keys, padded(a.key_offsets[i + 1] - a.key_offsets[i]));
    parallel(a.documents * (a.q.cols / a.width), 4 * (whole * keys * width + blocks * padded(kQueries) * max(keys, width)),
             [&](int64_t i, char* scratch) { task(Head(a, i, scratch)); });
  }
  float* whole() { return (next += step * width) - step * width; }
  float* block() { return (next += padded(kQueries) * max(step, width)) - padded(kQueries) * max(step, width); }

  Matrix of_queries(const Matrix& m, int64_t top) const { return part(m, first_query + top, min(kQueries, queries - top), head * a.width, a.width); }
  float& log_sum(int64_t query) const { return a.log_sums[head * a.q.rows + first_query + query]; }
  Mask mask(int64_t query) const { return Mask(a.dropout, head * a.q.rows + first_query + query); }

  // A query sees the keys from begin up to end. The queries are the last positions.
  int64_t end(int64_t query) const { return a.causal ? query + keys - queries + 1 : keys; }
  int64_t begin(int64_t query) const { return a.causal && a.window ? max<int64_t>(0, end(query) - a.window) : 0; }

  // score reads scaled scores from a row that starts at the key low, with minus infinity for hidden keys.
  FLOW_INLINE F score(const float* scores, int64_t j, int32_t low, int32_t from, int32_t to) const {
    F x = load(scores + j) * a.scale;
    return low + j >= from && low + j + W <= to ? x : U(lanes(low + j - from)) < uint32_t(to - from) ? x : all(-kInfinity);
  }

  // These skip the first keys of a right factor, as its columns or as its depth.
  Right from_column(Right b, int64_t key) const { return {b.data + key / kPanel * b.step, b.step}; }
  Right from_row(Right b, int64_t key) const { return {b.data + words(key, compute) * kPanel, b.step}; }

  void multiply(const Matrix& left, float* room, Right b, int64_t cols, float* out, int64_t out_step, bool add = false) const {
    Left rows = as_left(left, compute, room);
    for (int64_t j = 0; j < cols; j += kPanel)
      for (int64_t i = 0; i < left.rows; i += kTileRows)
        tile(compute, left.rows - i, cols - j, words(left.cols, compute), {rows.data + i * rows.step, rows.step}, from_column(b, j).data, out + i * out_step + j, out_step, add);
  }

  const Attention a;
  const Type compute;
  float* next;
  Matrix k, v;
  int64_t head, first_query, first_key, queries, keys, step, width;
};

inline void write_rows(const float* from, int64_t step, const Matrix to, const float* scales = nullptr) {
  for (int64_t i = 0; i < to.rows; i++)
    for (int64_t j = 0; j < to.cols; j += W) row(to, i).put(j, load(from + i * step + j) * (scales ? scales[i] : 1.f));
}

inline void attention(const Attention& a, Matrix y) {
  Head::run(a, 2, 3, [&](Head h) {
    const Right keys = as_right(transposed(h.k), h.compute, h.whole()), values = as_right(h.v, h.compute, h.whole());
    float *scores = h.block(), *out = h.block(), *room = h.block(), scales[kQueries];
    for (int64_t top = 0; top < h.queries; top += kQueries) {
      const Matrix q = h.of_queries(a.q, top);
      const int64_t low = h.begin(top) / kQueries * kQueries, n = h.end(top + q.rows - 1) - low;
      h.multiply(q, room, h.from_column(keys, low), n, scores, h.step);
      for (int64_t i = 0; i < q.rows; i++) {
        float* s = scores + i * h.step;
        const int32_t from = h.begin(top + i), to = h.end(top + i);
        const Mask mask = h.mask(top + i);
        F highest = all(-kInfinity), total{};
        for (int64_t j = 0; j < n; j += W) highest = max(highest, h.score(s, j, low, from, to));
        const float peak = largest(highest);
        for (int64_t j = 0; j < n; j += W) {
          F weight = exp(h.score(s, j, low, from, to) - peak);
          total += weight;
          store(s + j, mask.apply(low + j, weight));
        }
        scales[i] = 1 / sum(total), h.log_sum(top + i) = peak + __builtin_logf(sum(total));
      }
      h.multiply(floats(scores, q.rows, n, h.step), room, h.from_row(values, low), a.width, out, h.width);
      write_rows(out, h.width, h.of_queries(y, top), scales);
    }
  });
}

inline void attention_backward(const Attention& a, Matrix dy, Matrix dq, Matrix dk, Matrix dv) {
  Head::run(a, 5, 4, [&](Head h) {
    float* spare = h.whole();
    const Right keys = as_right(transposed(h.k), h.compute, spare), values = as_right(transposed(h.v), h.compute, h.whole());
    const Right key_rows = as_right(h.k, h.compute, h.whole());
    // These two are summed as [width, keys], which spares transposing each block of scores.
    float *key_sums = h.whole(), *value_sums = h.whole();
    memset(key_sums, 0, 4 * a.width * h.step), memset(value_sums, 0, 4 * a.width * h.step);
    float *weights = h.block(), *slopes = h.block(), *panels = h.block(), *room = h.block();
    for (int64_t top = 0; top < h.queries; top += kQueries) {
      const Matrix q = h.of_queries(a.q, top), grad = h.of_queries(dy, top);
      const int64_t low = h.begin(top) / kQueries * kQueries, n = h.end(top + q.rows - 1) - low;
      h.multiply(q, room, h.from_column(keys, low), n, weights, h.step);
      h.multiply(grad, room, h.from_column(values, low), n, slopes, h.step);
      for (int64_t i = 0; i < q.rows; i++) {
        float *w = weights + i * h.step, *s = slopes + i * h.step, *plain = room;
        const int32_t from = h.begin(top + i), to = h.end(top + i);
        const Mask mask = h.mask(top + i);
        const float log_sum = h.log_sum(top + i);
        F total{};
        for (int64_t j = 0; j < n; j += W) {
          F weight = exp(h.score(w, j, low, from, to) - log_sum), kept = mask.apply(low + j, weight), slope = kept * load(s + j);
          store(plain + j, weight), store(w + j, kept), store(s + j, slope);
          total += slope;
        }
        const float mean = sum(total);
        for (int64_t j = 0; j < n; j += W) store(s + j, (load(s + j) - load(plain + j) * mean) * h.a.scale);
      }
      const Matrix slope = floats(slopes, q.rows, n, h.step);
      h.multiply(transposed(grad), room, as_right(floats(weights, q.rows, n, h.step), h.compute, panels), n, value_sums + low, h.step, true);
      h.multiply(transposed(q), room, as_right(slope, h.compute, panels), n, key_sums + low, h.step, true);
      h.multiply(slope, room, h.from_row(key_rows, low), a.width, panels, h.width);
      write_rows(panels, h.width, h.of_queries(dq, top));
    }
    auto write = [&](const float* sums, const Matrix& to) {
      lay_out(transposed(floats(sums, a.width, h.keys, h.step)), kF32, false, {spare, h.keys, a.width, h.width, kPanel});
      write_rows(spare, h.width, part(to, h.first_key, h.keys, h.head * a.width, a.width));
    };
    write(key_sums, dk), write(value_sums, dv);
  });
}

}  // namespace flow::cpu::FLOW_ISA
