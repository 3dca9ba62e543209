// The border between the bridge and its loops for the CPU. The loops see no libtorch header, and are
// compiled once for each instruction set. They use no standard container either: the linker keeps one
// copy of such inline code, which might be the one that this CPU cannot run.
//
// Work is cut into tasks by its shape alone, so no result depends on the number of threads.
#pragma once
#include <cstddef>
#include <cstdint>

namespace flow::cpu {

enum Type { kF32, kBF16, kF16, kI8 };
enum Activation { kReLU, kGELU, kGELUTanh, kSiLU };

// Matrix is a view with steps in elements, one of which is 1. Only a product's factors may have
// another col_step. With no data it is absent.
struct Matrix {
  char* data;
  Type type;
  int64_t rows, cols, row_step, col_step;
};

// Product is out = addend + scale·row_scales·col_scales·(a·b) + bias. The factors are rounded to the
// type compute, and summed in fp32. addend may be out.
struct Product {
  Matrix a, b, out, addend;
  Type compute;
  float scale = 1;
  const float *bias, *row_scales, *col_scales;
};

// Norm is a layer norm if centred, and otherwise an RMS norm. stats holds each row's mean and 1/deviation.
struct Norm {
  Matrix x;
  const float* gain;
  bool centred;
  float* stats;
};

struct Dropout {
  float rate;
  uint64_t seed;
};

// Attention has matrices of [tokens, heads·width], and the log of each [head, query]'s softmax sum.
struct Attention {
  Matrix q, k, v;
  int64_t width, documents;
  const int64_t *query_offsets, *key_offsets;
  bool causal;
  int64_t window;
  float scale;
  Dropout dropout;
  float* log_sums;
};

// AdamW holds one update's settings, with the bias corrections folded into step_size and root_scale.
struct AdamW {
  float grad_scale, keep, mean_rate, square_rate, step_size, root_scale, eps;
};

// Moment8 is a moment in 8 bits. book has 256 rising values, and borders the midpoints between them
// and then infinity. first gives the lowest code for the upper 16 bits of a float.
struct Moment8 {
  uint8_t* codes;
  float* scales;
  const float *book, *borders;
  const uint8_t* first;
};
constexpr int64_t kMomentBlock = 256;

struct Loops {
  void (*product)(const Product&);
  // column_sums writes each row of parts with the sum of a share of x's rows.
  void (*column_sums)(Matrix x, Matrix parts);
  void (*quantize_rows)(Matrix x, const float* keep_columns, Matrix codes, float* scales);
  void (*norm)(const Norm&, const float* bias, float eps, Matrix y);
  void (*norm_backward)(const Norm&, Matrix dy, Matrix dx, Matrix gain_parts, Matrix bias_parts);
  void (*activate)(Activation, Matrix x, Matrix up, Matrix y);
  void (*activate_backward)(Activation, Matrix x, Matrix up, Matrix dy, Matrix dx, Matrix dup);
  void (*rotary)(Matrix x, Matrix cos, Matrix sin, float sign, Matrix y);
  void (*dropout_add)(Matrix residual, Matrix x, Dropout, Matrix y);
  void (*attention)(const Attention&, Matrix y);
  // dk and dv have one head for each of q's.
  void (*attention_backward)(const Attention&, Matrix dy, Matrix dq, Matrix dk, Matrix dv);
  // softmax_loss writes each row's loss. With backward, scale times its gradient replaces the logits.
  void (*softmax_loss)(Matrix logits, const int64_t* targets, float* losses, bool backward, float scale);
  double (*sum_squares)(const float* x, int64_t n);
  void (*adamw)(const AdamW&, int64_t n, float* weight, const float* grad, float* mean, float* square);
  void (*adamw8)(const AdamW&, int64_t n, float* weight, const float* grad, Moment8 mean, Moment8 square);
};

// What follows is lent to the loops by the bridge.

int64_t threads();

// run calls task for each number below n on libtorch's threads, with scratch memory that is the thread's own.
void run(int64_t n, size_t scratch, void (*task)(const void* context, int64_t i, char* scratch), const void* context);

// Buffer is memory from libtorch's allocator.
struct Buffer {
  explicit Buffer(size_t bytes);
  Buffer(const Buffer&) = delete;
  ~Buffer();
  char* data;
};

}  // namespace flow::cpu
