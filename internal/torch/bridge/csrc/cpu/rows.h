// Operators that go through their input once, row by row.
#pragma once
#include "vector.h"

namespace flow::cpu::FLOW_ISA {

// each_share calls f(share, i) for each of m's rows, with the rows of one share in order on one thread.
template <class Task> void each_share(const Matrix& m, int64_t shares, const Task& f) {
  parallel(shares, 0, [&](int64_t share, char*) {
    const Task local = f;
    for (int64_t i = share * m.rows / shares; i < (share + 1) * m.rows / shares; i++) local(share, i);
  });
}

FLOW_INLINE void add_to(const Matrix& sums, int64_t share, int64_t j, F x) {
  Row r = floats((float*)sums.data + share * sums.row_step, sums.cols);
  r.put(j, r[j] + x);
}

inline void column_sums(Matrix x, Matrix parts) {
  each_share(x, parts.rows, [=](int64_t share, int64_t i) {
    for (int64_t j = 0; j < x.cols; j += W) add_to(parts, share, j, row(x, i)[j]);
  });
}

inline void quantize_rows(Matrix x, const float* keep_columns, Matrix codes, float* scales) {
  each_row(x, [=](int64_t i) {
    auto at = [&](int64_t j) { return keep_columns ? row(x, i)[j] * floats(keep_columns, x.cols)[j] : row(x, i)[j]; };
    F highest{}, not_finite{};
    for (int64_t j = 0; j < x.cols; j += W) highest = max(highest, abs(at(j))), not_finite += at(j) * 0.f;
    const float scale = scales[i] = largest(highest) / 127 + sum(not_finite);
    for (int64_t j = 0; j < x.cols; j += W) row(codes, i).put(j, scale > 0 ? at(j) / scale : F{});
  });
}

inline void norm(const Norm& n, const float* bias, float eps, Matrix y) {
  each_row(n.x, [=](int64_t i) {
    const Row x = row(n.x, i);
    F total{}, squares{};
    if (n.centred)
      for (int64_t j = 0; j < x.n; j += W) total += x[j];
    const float mean = n.stats[2 * i] = sum(total) / x.n;
    for (int64_t j = 0; j < x.n; j += W) {
      F d = x.padded(j, mean) - mean;
      squares += d * d;
    }
    const float scale = n.stats[2 * i + 1] = 1 / __builtin_sqrtf(sum(squares) / x.n + eps);
    for (int64_t j = 0; j < x.n; j += W) {
      F v = (x[j] - mean) * scale * floats(n.gain, x.n)[j];
      row(y, i).put(j, bias ? v + floats(bias, x.n)[j] : v);
    }
  });
}

inline void norm_backward(const Norm& n, Matrix dy, Matrix dx, Matrix gain_parts, Matrix bias_parts) {
  each_share(n.x, gain_parts.rows, [=](int64_t share, int64_t i) {
    const Row x = row(n.x, i), grad = row(dy, i), gain = floats(n.gain, x.n);
    const float mean = n.stats[2 * i], scale = n.stats[2 * i + 1];
    F total{}, aligned{};
    for (int64_t j = 0; j < x.n; j += W) {
      F g = grad[j], unit = (x[j] - mean) * scale;
      total += g * gain[j], aligned += g * gain[j] * unit;
      add_to(gain_parts, share, j, g * unit);
      if (bias_parts.data) add_to(bias_parts, share, j, g);
    }
    const float shift = n.centred ? sum(total) / x.n : 0, slope = sum(aligned) / x.n * scale;
    for (int64_t j = 0; j < x.n; j += W) row(dx, i).put(j, (grad[j] * gain[j] - shift - (x[j] - mean) * slope) * scale);
  });
}

struct Curve {
  F value, slope;
};

FLOW_INLINE Curve curve(Activation f, F x) {
  if (f == kReLU) return {x < 0.f ? F{} : x, x > 0.f ? all(1) : F{}};
  if (f == kGELU) {
    // The normal distribution's tail, by formula 7.1.26 of Abramowitz and Stegun.
    F t = 1.f / (1.f + abs(x) * (0.3275911f * 0.70710678f)), bell = exp(x * x * -0.5f);
    F tail = 0.5f * bell * t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
    F below = x < 0.f ? tail : 1.f - tail;
    return {x * below, below + x * bell * 0.39894228f};
  }
  // The other two are x·sigmoid(u).
  constexpr float c = 1.5957691216f, cubic = c * 0.044715f;
  F u = f == kSiLU ? x : x * (c + cubic * x * x), du = f == kSiLU ? all(1) : c + 3 * cubic * x * x;
  F gate = u < -60.f ? F{} : 1.f / (1.f + exp(-u));
  return {x * gate, gate + x * gate * (1.f - gate) * du};
}

inline void activate(Activation f, Matrix x, Matrix up, Matrix y) {
  each_row(x, [=](int64_t i) {
    for (int64_t j = 0; j < x.cols; j += W) {
      F value = curve(f, row(x, i)[j]).value;
      row(y, i).put(j, up.data ? value * row(up, i)[j] : value);
    }
  });
}

inline void activate_backward(Activation f, Matrix x, Matrix up, Matrix dy, Matrix dx, Matrix dup) {
  each_row(x, [=](int64_t i) {
    for (int64_t j = 0; j < x.cols; j += W) {
      Curve c = curve(f, row(x, i)[j]);
      F grad = row(dy, i)[j];
      if (up.data) row(dup, i).put(j, grad * c.value), grad *= row(up, i)[j];
      row(dx, i).put(j, grad * c.slope);
    }
  });
}

inline void rotary(Matrix x, Matrix cos, Matrix sin, float sign, Matrix y) {
  each_row(x, [=](int64_t i) {
    const int64_t half = cos.cols;
    auto piece = [&](const Matrix& m, int64_t at) { return row(part(m, i, 1, at, half), 0); };
    for (int64_t head = 0; head < x.cols; head += 2 * half)
      for (int64_t j = 0; j < half; j += W) {
        F a = piece(x, head)[j], b = piece(x, head + half)[j], c = row(cos, i)[j], s = row(sin, i)[j] * sign;
        piece(y, head).put(j, a * c - b * s), piece(y, head + half).put(j, b * c + a * s);
      }
  });
}

inline void dropout_add(Matrix residual, Matrix x, Dropout dropout, Matrix y) {
  each_row(x, [=](int64_t i) {
    const Mask mask(dropout, i);
    for (int64_t j = 0; j < x.cols; j += W) {
      F kept = mask.apply(j, row(x, i)[j]);
      row(y, i).put(j, residual.data ? row(residual, i)[j] + kept : kept);
    }
  });
}

inline void softmax_loss(Matrix logits, const int64_t* targets, float* losses, bool backward, float scale) {
  each_row(logits, [=](int64_t i) {
    const Row x = row(logits, i);
    F highest = all(-kInfinity), total{};
    for (int64_t j = 0; j < x.n; j += W) highest = max(highest, x.padded(j, -kInfinity));
    const float peak = largest(highest);
    for (int64_t j = 0; j < x.n; j += W) total += exp(x.padded(j, -kInfinity) - peak);
    losses[i] = peak - x[targets[i]][0] + __builtin_logf(sum(total));
    if (!backward) return;
    const float share = scale / sum(total);
    const int32_t target = targets[i];
    for (int64_t j = 0; j < x.n; j += W) x.put(j, exp(x[j] - peak) * share - (lanes(j) == target ? all(scale) : F{}));
  });
}

}  // namespace flow::cpu::FLOW_ISA
