// Vectors as wide as the instruction set has them, and rows of any type read and written as fp32.
#pragma once
#include <cstring>
#include <utility>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "loops.h"

#define FLOW_INLINE inline __attribute__((always_inline))
#define FLOW_UNROLL _Pragma("GCC unroll 16")

namespace flow::cpu::FLOW_ISA {

#if defined(__AVX512F__)
constexpr int64_t W = 16;
#elif defined(__AVX2__)
constexpr int64_t W = 8;
#else
constexpr int64_t W = 4;
#endif

using F = float __attribute__((vector_size(4 * W)));
using U = uint32_t __attribute__((vector_size(4 * W)));
using I = int32_t __attribute__((vector_size(4 * W)));
using Halves = uint16_t __attribute__((vector_size(2 * W)));
using Bytes = int8_t __attribute__((vector_size(W)));

constexpr float kInfinity = __builtin_inff();

template <class T> FLOW_INLINE T min(T a, T b) { return a < b ? a : b; }
template <class T> FLOW_INLINE T max(T a, T b) { return a > b ? a : b; }
FLOW_INLINE int64_t pieces(int64_t n, int64_t size) { return (n + size - 1) / size; }
FLOW_INLINE int64_t round_up(int64_t n, int64_t unit) { return pieces(n, unit) * unit; }
FLOW_INLINE constexpr int64_t size_of(Type t) { return t == kF32 ? 4 : t == kI8 ? 1 : 2; }

template <class V = F> FLOW_INLINE V load(const void* p) {
  V v;
  memcpy(&v, p, sizeof v);
  return v;
}
template <class V> FLOW_INLINE void store(void* p, V v) { memcpy(p, &v, sizeof v); }

FLOW_INLINE F all(float x) { return x - F{}; }
FLOW_INLINE F abs(F x) { return F(U(x) & 0x7fffffffu); }

template <size_t... i> FLOW_INLINE I counting(std::index_sequence<i...>) { return I{i...}; }
// lanes returns from, from+1 and so on.
FLOW_INLINE I lanes(int64_t from) { return counting(std::make_index_sequence<W>()) + int32_t(from); }

// zip interleaves the lower (half 0) or upper halves of a and b.
template <int half, size_t... i> FLOW_INLINE F zip(F a, F b, std::index_sequence<i...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (half * W / 2 + i / 2 + i % 2 * W)...);
#else
  return __builtin_shuffle(a, b, I{(half * W / 2 + i / 2 + i % 2 * W)...});
#endif
}
template <int half> FLOW_INLINE F zip(F a, F b) { return zip<half>(a, b, std::make_index_sequence<W>()); }

FLOW_INLINE void transpose(F (&v)[W]) {
  FLOW_UNROLL for (int round = 1; round < W; round *= 2) {
    F next[W];
    FLOW_UNROLL for (int i = 0; i < W / 2; i++) next[2 * i] = zip<0>(v[i], v[i + W / 2]), next[2 * i + 1] = zip<1>(v[i], v[i + W / 2]);
    FLOW_UNROLL for (int i = 0; i < W; i++) v[i] = next[i];
  }
}

FLOW_INLINE float sum(F v) {
  FLOW_UNROLL for (int round = 1; round < W; round *= 2) v = zip<0>(v, v) + zip<1>(v, v);
  return v[0];
}

FLOW_INLINE float largest(F v) {
  FLOW_UNROLL for (int round = 1; round < W; round *= 2) v = max(zip<0>(v, v), zip<1>(v, v));
  return v[0];
}

#if defined(__AVX512F__)
FLOW_INLINE U widen(Halves h) { return U(_mm512_cvtepu16_epi32(__m256i(h))); }
FLOW_INLINE I widen(Bytes b) { return I(_mm512_cvtepi8_epi32(__m128i(b))); }
FLOW_INLINE F from_f16(Halves h) { return _mm512_cvtph_ps(__m256i(h)); }
FLOW_INLINE Halves to_f16(F x) { return Halves(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }
FLOW_INLINE F sqrt(F x) { return _mm512_sqrt_ps(x); }
#elif defined(__AVX2__)
FLOW_INLINE U widen(Halves h) { return U(_mm256_cvtepu16_epi32(__m128i(h))); }
FLOW_INLINE I widen(Bytes b) { return I(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(&b)))); }
FLOW_INLINE F from_f16(Halves h) { return _mm256_cvtph_ps(__m128i(h)); }
FLOW_INLINE Halves to_f16(F x) { return Halves(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }
FLOW_INLINE F sqrt(F x) { return _mm256_sqrt_ps(x); }
#else
FLOW_INLINE U widen(Halves h) { return __builtin_convertvector(h, U); }
FLOW_INLINE I widen(Bytes b) { return __builtin_convertvector(b, I); }
inline F from_f16(Halves halves) {
  U h = widen(halves), rest = (h & 0x7fff) << 13;
  return F(((h & 0x7c00) == 0x7c00 ? rest | 0x7f800000 : U(F(rest) * 0x1p112f)) | (h & 0x8000) << 16);
}
inline Halves to_f16(F x) {
  U a = U(abs(x)), normal = (a - (112u << 23) + 0xfff + (a >> 13 & 1)) >> 13;
  U tiny = U(F(a) + 0.5f) - 0x3f000000, huge = a > 0x7f800000 ? U{} + 0x7e00 : U{} + 0x7c00;
  return __builtin_convertvector((a < 113u << 23 ? tiny : a < 143u << 23 ? normal : huge) | (U(x) >> 16 & 0x8000), Halves);
}
FLOW_INLINE F sqrt(F x) { return F{__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]), __builtin_sqrtf(x[3])}; }
#endif

FLOW_INLINE F from_bf16(Halves h) { return F(widen(h) << 16); }
FLOW_INLINE Halves to_bf16(F x) {
#ifdef __AVX512BF16__
  return Halves(_mm512_cvtneps_pbh(x));
#else
  return __builtin_convertvector(x == x ? (U(x) + 0x7fff + (U(x) >> 16 & 1)) >> 16 : U{} + 0x7fc0, Halves);
#endif
}

// rounded returns x with only the precision of the type.
FLOW_INLINE F rounded(F x, Type t) { return t == kBF16 ? from_bf16(to_bf16(x)) : t == kF16 ? from_f16(to_f16(x)) : x; }

// Adding this to a small float leaves the nearest integer in its low bits.
constexpr float kRound = 0x1.8p23f;

// exp keeps NaN. Below -60 it gives 0, so that nothing computed from it is a slow denormal.
FLOW_INLINE F exp(F x) {
  F r = x > 88.f ? all(88.f) : x, shifted = r * 1.44269504f + kRound, n = shifted - kRound;
  r = r - n * 0.693359375f + n * 2.12194440e-4f;
  F series = 1.f + r * (1.f + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)))))));
  return x < -60.f ? F{} : series * F((U(shifted) + 127) << 23);
}

FLOW_INLINE F decode(const char* p, Type t) {
  if (t == kF32) return load(p);
  if (t == kBF16) return from_bf16(load<Halves>(p));
  if (t == kF16) return from_f16(load<Halves>(p));
  return __builtin_convertvector(widen(load<Bytes>(p)), F);
}

FLOW_INLINE void encode(char* p, Type t, F x) {
  if (t == kF32) store(p, x);
  else if (t == kBF16) store(p, to_bf16(x));
  else if (t == kF16) store(p, to_f16(x));
  else store(p, __builtin_convertvector(I(x + kRound), Bytes));
}

__attribute__((noinline)) inline F decode_part(const char* p, Type t, int64_t n) {
  char padded[sizeof(F)] = {};
  if (n > 0) memcpy(padded, p, n * size_of(t));
  return decode(padded, t);
}

__attribute__((noinline)) inline void encode_part(char* p, Type t, F x, int64_t n) {
  char padded[sizeof(F)];
  encode(padded, t, x);
  if (n > 0) memcpy(p, padded, n * size_of(t));
}

// Row reads zeros past its end, and writes nothing there.
struct Row {
  char* data;
  Type type;
  int64_t n;

  FLOW_INLINE F operator[](int64_t i) const {
    const char* p = data + i * size_of(type);
    return __builtin_expect(i + W <= n, 1) ? decode(p, type) : decode_part(p, type, n - i);
  }
  FLOW_INLINE void put(int64_t i, F x) const {
    char* p = data + i * size_of(type);
    if (__builtin_expect(i + W <= n, 1)) encode(p, type, x);
    else encode_part(p, type, x, n - i);
  }
  // padded is operator[] with another value past the end.
  FLOW_INLINE F padded(int64_t i, float rest) const { return i + W <= n ? (*this)[i] : lanes(i) < int32_t(n) ? (*this)[i] : all(rest); }
};

FLOW_INLINE Row floats(const float* p, int64_t n) { return {(char*)p, kF32, n}; }
FLOW_INLINE Matrix floats(const float* p, int64_t rows, int64_t cols, int64_t step) { return {(char*)p, kF32, rows, cols, step, 1}; }
FLOW_INLINE Row row(const Matrix& m, int64_t i) { return {m.data + i * m.row_step * size_of(m.type), m.type, m.cols}; }
FLOW_INLINE Matrix transposed(const Matrix& m) { return {m.data, m.type, m.cols, m.rows, m.col_step, m.row_step}; }

// part is at most rows by cols of m, from a corner on.
FLOW_INLINE Matrix part(const Matrix& m, int64_t top, int64_t rows, int64_t left, int64_t cols) {
  return {m.data + (top * m.row_step + left * m.col_step) * size_of(m.type), m.type, min(rows, m.rows - top), min(cols, m.cols - left), m.row_step, m.col_step};
}

// Mask says which elements of one row dropout keeps, by a hash of the seed, the row and the column.
struct Mask {
  Mask(Dropout d, uint64_t row) : threshold(uint32_t(min(d.rate * 0x1p32, 0x1p32 - 1))), scale(d.rate < 1 ? 1 / (1 - d.rate) : 0) {
    key = d.seed + row * 0x9e3779b97f4a7c15;  // SplitMix64
    key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
    key = (key ^ key >> 27) * 0x94d049bb133111eb;
    key ^= key >> 31;
  }
  FLOW_INLINE F apply(int64_t column, F x) const {
    if (!threshold) return x;
    U h = (U(lanes(column)) + uint32_t(key)) * 0x9e3779b1u;
    h = (h ^ h >> 16 ^ uint32_t(key >> 32)) * 0x85ebca6bu;
    h = (h ^ h >> 13) * 0xc2b2ae35u;
    return h >= threshold ? x * scale : F{};
  }
  uint64_t key;
  uint32_t threshold;
  float scale;
};

template <class Task> void parallel(int64_t n, size_t scratch, const Task& task) {
  run(n, scratch, [](const void* context, int64_t i, char* memory) { (*static_cast<const Task*>(context))(i, memory); }, &task);
}

// each_row calls f for the number of each of m's rows.
template <class Task> void each_row(const Matrix& m, const Task& f) {
  int64_t rows = pieces(1 << 15, max<int64_t>(m.cols, 1));
  parallel(pieces(m.rows, rows), 0, [&](int64_t task, char*) {
    const Task local = f;  // A copy cannot be changed by the stores, so it stays in registers.
    for (int64_t i = task * rows; i < min(m.rows, (task + 1) * rows); i++) local(i);
  });
}

}  // namespace flow::cpu::FLOW_ISA
