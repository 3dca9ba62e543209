// Large products. A block of the right factor stays in the second cache while the left one streams by.
#pragma once
#include "tile.h"

namespace flow::cpu::FLOW_ISA {

// A block takes 384 KB with AVX-512, whose CPUs have a megabyte, and 128 KB without.
constexpr int64_t kBlockWords = W == 16 ? 384 : 256, kBlockCols = W == 16 ? 256 : 128;
constexpr int64_t kMostRows = 2304;

// even_size is the size of equal pieces of n that are at most about most, as a multiple of unit.
inline int64_t even_size(int64_t n, int64_t most, int64_t unit) { return round_up(pieces(n, pieces(n, most)), unit); }

FLOW_INLINE void prefetch(const Matrix& m) {
  for (int64_t i = 0; i < m.rows; i++)
    for (int64_t at = 0; at < m.cols * size_of(m.type); at += 64) __builtin_prefetch(row(m, i).data + at, 0, 2);
}

// finish turns one tile's sums into the product's output.
inline void finish(const Product& p, int64_t top, int64_t left, int64_t rows, const float* sums) {
  const Matrix out = part(p.out, top, rows, left, kPanel), addend = part(p.addend, top, rows, left, kPanel);
  const float* row_scales = p.row_scales;
  const bool adds = p.addend.data;
  for (int64_t j = 0; j < out.cols; j += W) {
    F scale = p.col_scales ? floats(p.col_scales + left, out.cols)[j] * p.scale : all(p.scale);
    F bias = p.bias ? floats(p.bias + left, out.cols)[j] : F{};
    for (int64_t i = 0; i < out.rows; i++) {
      F v = load(sums + i * kPanel + j) * (row_scales ? scale * row_scales[top + i] : scale) + bias;
      row(out, i).put(j, adds ? v + row(addend, i)[j] : v);
    }
  }
}

// multiply_block computes rows by cols of the output. a starts at the first of those rows.
inline void multiply_block(const Product& p, Left a, int64_t top, int64_t rows, int64_t left, int64_t cols, float* block, float* sums) {
  const int64_t depth = words(p.b.rows, p.compute), size = even_size(depth, kBlockWords, 16), per_word = paired(p.compute) ? 2 : 1;
  const int64_t panels = pieces(cols, kPanel);
  for (int64_t k = 0; k < depth; k += size) {
    const int64_t n = min(size, depth - k), share = round_up(pieces(n, panels), 16);
    const bool last = k + n == depth;
    Right b = as_right(part(p.b, k * per_word, n * per_word, left, cols), p.compute, block);
    float* at = sums;
    for (int64_t i = 0; i < rows; i += kTileRows) {
      const Left strip{a.data + i * a.step + 4 * k, a.step};
      const int64_t height = min(kTileRows, rows - i);
      for (int64_t panel = 0; panel < panels; panel++) {
        const int64_t j = panel * kPanel;
        for (int64_t r = kTileRows; r < 2 * kTileRows; r++)
          for (int64_t w = panel * share; w < min(n, (panel + 1) * share); w += 16) __builtin_prefetch(strip.data + r * a.step + 4 * w, 0, 2);
        if (last) prefetch(part(p.out, top + i, height, left + j, kPanel));
        if (size < depth) prefetch(floats(at, 1, kTileRows * kPanel, 0));
        tile(p.compute, height, cols - j, n, strip, b.data + panel * b.step, at, kPanel, k > 0);
        if (last) finish(p, top + i, left + j, height, at);
        if (size < depth) at += kTileRows * kPanel;
      }
    }
  }
}

inline void multiply_rows(const Product& p, Left a, int64_t top, int64_t rows) {
  const int64_t cols = even_size(p.out.cols, kBlockCols, kPanel), across = pieces(p.out.cols, cols), team = threads();
  // Each cut across the rows lays the right factor out once more, so there are only enough to share the work.
  int64_t down = pieces(rows, kMostRows);
  while (across * down % team != 0 && across * down < 8 * team && rows / (down + 1) >= 8 * kTileRows) down++;
  const int64_t height = round_up(pieces(rows, down), kTileRows), block = kBlockWords * cols;
  const int64_t sums = words(p.b.rows, p.compute) > kBlockWords ? height * cols : kTileRows * kPanel;
  parallel(pieces(rows, height) * across, 4 * (block + sums), [&](int64_t task, char* scratch) {
    int64_t i = task / across * height, j = task % across * cols;
    multiply_block(p, {a.data + i * a.step, a.step}, top + i, min(height, rows - i), j, min(cols, p.out.cols - j), (float*)scratch, (float*)scratch + block);
  });
}

inline void product(const Product& p) {
  if (p.out.rows == 0 || p.out.cols == 0) return;
  if (is_left(p.a, p.compute)) return multiply_rows(p, as_left(p.a, p.compute, nullptr), 0, p.a.rows);
  // The left factor is laid out a slab at a time, of about 8 MB.
  constexpr int64_t side = 256;
  const int64_t step = left_step(p.a.cols, p.compute), slab = even_size(p.a.rows, max<int64_t>(768, (2 << 20) / step), 48);
  Buffer room(4 * slab * step);
  for (int64_t top = 0; top < p.a.rows; top += slab) {
    const Matrix a = part(p.a, top, slab, 0, p.a.cols);
    const int64_t across = pieces(a.cols, side);
    parallel(pieces(a.rows, side) * across, 0, [&](int64_t task, char*) {
      int64_t i = task / across * side, k = task % across * side;
      Matrix piece = part(a, i, side, k, side);
      lay_out(piece, p.compute, false, {(float*)room.data + i * step + words(k, p.compute), piece.rows, words(piece.cols, p.compute), step, kPanel});
    });
    multiply_rows(p, {room.data, 4 * step}, top, a.rows);
  }
}

}  // namespace flow::cpu::FLOW_ISA
