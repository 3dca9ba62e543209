// The innermost step of every product, and the two layouts that it reads. Both are made of 32-bit
// words along the summed dimension: two bf16 values where the CPU multiplies those, or else one float.
//
//   the left factor:  rows of words
//   the right factor: panels of kPanel columns, each [word][column]
//
// Laying a factor out also converts and transposes it, so no weight is ever cast as a whole.
#pragma once
#include "vector.h"

namespace flow::cpu::FLOW_ISA {

// A tile of kTileRows by kPanel sums fills the registers.
constexpr int64_t kTileRows = 6, kVectors = W == 16 ? 4 : 2, kPanel = kVectors * W;

FLOW_INLINE constexpr bool paired(Type compute) {
#ifdef __AVX512BF16__
  return compute == kBF16;
#else
  return false;
#endif
}

FLOW_INLINE int64_t words(int64_t depth, Type compute) { return paired(compute) ? pieces(depth, 2) : depth; }

// Lines reads a matrix with contiguous rows as words, summed along the rows or else across them.
template <Type type, bool pairs, bool along> struct Lines {
  Matrix m;
  Type compute;

  FLOW_INLINE Row line(int64_t i) const { return {m.data + i * m.row_step * size_of(type), type, i < m.rows ? m.cols : 0}; }
  FLOW_INLINE F at(int64_t i, int64_t j) const {
#ifdef __AVX512BF16__
    if constexpr (pairs && along) {
      Row r = line(i);
      if (type == kBF16 && 2 * (j + W) <= r.n) return load(r.data + 4 * j);
      return F(_mm512_cvtne2ps_pbh(r[2 * j + W], r[2 * j]));
    } else if constexpr (pairs) {
      F low = line(2 * i)[j], high = line(2 * i + 1)[j];
      return type == kBF16 ? F(U(low) >> 16 | U(high)) : F(widen(to_bf16(low)) | widen(to_bf16(high)) << 16);
    }
#endif
    return type == compute || type == kI8 ? line(i)[j] : rounded(line(i)[j], compute);
  }
};

// Layout is where word (i, j) goes, with j contiguous within a panel. Rows are panels that adjoin.
struct Layout {
  float* data;
  int64_t rows, cols, row_step, panel_step;
  FLOW_INLINE float* at(int64_t i, uint64_t j) const { return data + i * row_step + j / kPanel * panel_step + j % kPanel; }
};

template <class Source> void copy_words(const Source from, bool flip, const Layout to) {
  if (!flip) {
    for (int64_t i = 0; i < to.rows; i++)
      for (int64_t j = 0; j < to.cols; j += W) store(to.at(i, j), from.at(i, j));
    return;
  }
  for (int64_t j = 0; j < to.cols; j += W)
    for (int64_t i = 0; i < to.rows; i += W) {
      F block[W];
      for (int k = 0; k < W; k++) block[k] = from.at(j + k, i);
      transpose(block);
      FLOW_UNROLL for (int k = 0; k < W; k++) if (i + k < to.rows) store(to.at(i + k, j), block[k]);
    }
}

template <Type type> void lay_out_from(const Matrix& m, Type compute, bool as_panels, const Layout& to) {
  bool along = m.col_step == 1;
  Matrix lines = along ? m : transposed(m);
  if (!paired(compute)) return copy_words(Lines<type, false, true>{lines, compute}, along == as_panels, to);
  if constexpr (paired(kBF16)) {
    if (along) copy_words(Lines<type, true, true>{lines, compute}, as_panels, to);
    else copy_words(Lines<type, true, false>{lines, compute}, !as_panels, to);
  }
}

// lay_out takes a matrix whose columns are summed over.
inline void lay_out(const Matrix& m, Type compute, bool as_panels, const Layout& to) {
  constexpr decltype(&lay_out_from<kF32>) from[] = {lay_out_from<kF32>, lay_out_from<kBF16>, lay_out_from<kF16>, lay_out_from<kI8>};
  from[m.type](m, compute, as_panels, to);
}

struct Left {
  const char* data;
  int64_t step;  // in bytes
};

struct Right {
  const float* data;
  int64_t step;  // in words, from panel to panel
};

// left_step is the words from row to row. It is an odd number of cache lines, to spread rows over the cache.
FLOW_INLINE int64_t left_step(int64_t depth, Type compute) { return (pieces(words(depth, compute), 16) | 1) * 16; }

FLOW_INLINE bool is_left(const Matrix& a, Type compute) {
  return a.col_step == 1 && a.type == compute && (compute == kF32 || (paired(compute) && a.cols % 2 == 0));
}

// as_left uses room, of a.rows·left_step words, unless a is laid out already.
inline Left as_left(const Matrix& a, Type compute, float* room) {
  if (is_left(a, compute)) return {a.data, a.row_step * size_of(a.type)};
  int64_t step = left_step(a.cols, compute);
  lay_out(a, compute, false, {room, a.rows, words(a.cols, compute), step, kPanel});
  return {(char*)room, 4 * step};
}

// as_right needs room for words(b.rows)·round_up(b.cols, kPanel) words.
inline Right as_right(const Matrix& b, Type compute, float* room) {
  int64_t depth = words(b.rows, compute);
  lay_out(transposed(b), compute, true, {room, depth, round_up(b.cols, kPanel), kPanel, depth * kPanel});
  return {room, depth * kPanel};
}

template <bool pairs> FLOW_INLINE F add_product(F sum, F a, F b) {
#ifdef __AVX512BF16__
  if constexpr (pairs) return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
#endif
  return sum + a * b;
}

template <bool pairs, int rows, int vectors> void tile_of(int64_t depth, Left a, const float* b, float* out, int64_t step, bool add) {
  F sums[rows][vectors];
  FLOW_UNROLL for (int i = 0; i < rows; i++) FLOW_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = F{};
  for (int64_t k = 0; k < depth; k++) {
    F right[vectors];
    FLOW_UNROLL for (int j = 0; j < vectors; j++) right[j] = load(b + k * kPanel + j * W);
    FLOW_UNROLL for (int i = 0; i < rows; i++) {
      F left = F(U{} + load<uint32_t>(a.data + i * a.step + 4 * k));
      FLOW_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = add_product<pairs>(sums[i][j], left, right[j]);
    }
  }
  FLOW_UNROLL for (int i = 0; i < rows; i++) FLOW_UNROLL for (int j = 0; j < vectors; j++) {
    float* p = out + i * step + j * W;
    store(p, add ? sums[i][j] + load(p) : sums[i][j]);
  }
}

using Tile = decltype(&tile_of<false, 1, 1>);
template <bool pairs, int vectors>
constexpr Tile kTiles[kTileRows] = {tile_of<pairs, 1, vectors>, tile_of<pairs, 2, vectors>, tile_of<pairs, 3, vectors>,
                                    tile_of<pairs, 4, vectors>, tile_of<pairs, 5, vectors>, tile_of<pairs, 6, vectors>};

// tile multiplies up to kTileRows rows by one panel. It may write a whole panel's width.
FLOW_INLINE void tile(Type compute, int64_t rows, int64_t cols, int64_t depth, Left a, const float* b, float* out, int64_t step, bool add) {
  constexpr bool pairs = paired(kBF16);
  rows = min(rows, kTileRows);
  if (cols > kPanel / 2) return (paired(compute) ? kTiles<pairs, kVectors> : kTiles<false, kVectors>)[rows - 1](depth, a, b, out, step, add);
  for (int64_t j = 0; j < cols; j += W) (paired(compute) ? kTiles<pairs, 1> : kTiles<false, 1>)[rows - 1](depth, a, b + j, out + j, step, add);
}

}  // namespace flow::cpu::FLOW_ISA
