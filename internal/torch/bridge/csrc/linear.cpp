// Layers with a matrix of weights, on the CPU. Their gradients go straight into the weight's own.
#include "team.h"

namespace flow {
namespace {

struct Extras {
  Tensor addend, bias, row_scales, col_scales;
  double scale = 1;
};

Tensor multiply(const Tensor& a, const Tensor& b, at::ScalarType compute, const Tensor& out, const Extras& e = {}) {
  TORCH_CHECK(a.size(1) == b.size(0) && a.size(1) > 0, "cannot multiply ", a.sizes(), " by ", b.sizes());
  TORCH_CHECK(!e.addend.defined() || e.addend.sizes() == out.sizes(), "cannot add a product of ", out.sizes(), " to ", e.addend.sizes());
  for (auto& v : {e.bias, e.col_scales}) TORCH_CHECK(!v.defined() || v.numel() == b.size(1), v.sizes(), " does not fit ", b.size(1), " outputs");
  loops().product({matrix(a), matrix(b), matrix(out), matrix(e.addend), type_of(compute), float(e.scale), floats(e.bias), floats(e.row_scales), floats(e.col_scales)});
  return out;
}

Tensor column_sums(const Tensor& x) {
  Tensor parts = zero_parts(x);
  loops().column_sums(matrix(x), matrix(parts));
  return parts.sum(0);
}

// linear returns addend + scale·x·weightᵀ + bias. With flipped, weight is [in, out].
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias, bool flipped, const Tensor& addend, double scale) {
  TORCH_CHECK(input.dim() == 2 && weight.dim() == 2, "cannot multiply ", input.sizes(), " by ", weight.sizes());
  const bool for_x = wants_grad(input), for_weight = wants_grad(weight), for_bias = wants_grad(bias);
  return record({input, weight, bias, addend}, [&](Backward& backward) {
    const auto type = input.scalar_type();
    const Tensor x = as_rows(input), w = flipped ? as_rows(weight) : as_rows(weight).t();
    backward = [=, x = for_weight ? x : Tensor()](const Tensor& grad) {
      Tensor dy = as_rows(grad), dx, dw;
      if (for_x) dx = multiply(dy, w.t(), type, dy.new_empty({dy.size(0), w.size(0)}), {.scale = scale});
      if (for_weight) {
        GradSink sink(weight);
        if (dy.size(0) == 0) sink.zeroed();
        else multiply(flipped ? x.t() : dy.t(), flipped ? dy : x, type, sink.buffer, {.addend = sink.fresh ? Tensor() : sink.buffer, .scale = scale});
        dw = sink.result();
      }
      return Tensors{dx, dw, for_bias ? column_sums(dy) : Tensor(), grad};
    };
    return multiply(x, w, type, x.new_empty({x.size(0), w.size(1)}), {.addend = as_rows(addend), .bias = as_floats(bias), .scale = scale});
  });
}
FLOW_OP(linear);

Tensor embedding(const Tensor& weight, const Tensor& ids, int64_t padding) {
  return record({weight}, [&](Backward& backward) {
    backward = [=](const Tensor& grad) {
      GradSink sink(weight);
      sink.zeroed().index_add_(0, ids, padding < 0 ? grad : grad.masked_fill(ids.eq(padding).unsqueeze(1), 0));
      return Tensors{sink.result()};
    };
    return weight.index_select(0, ids).to(at::kFloat);
  });
}
FLOW_OP(embedding);

// quantize_rows returns int8 codes and each row's scale, taking the columns where keep is 0 as zeros.
Tensors quantize_rows(const Tensor& input, const Tensor& keep) {
  Tensor x = as_rows(input.detach()), codes = empty_as(x, at::kChar), scales = x.new_empty({x.size(0)}, at::kFloat);
  TORCH_CHECK(!keep.defined() || keep.numel() == x.size(1), keep.sizes(), " does not fit ", x.sizes());
  loops().quantize_rows(matrix(x), floats(keep), matrix(codes), floats(scales));
  return {codes, scales};
}
FLOW_OP(quantize_rows);

// scaled_product returns addend + row_scales·col_scales·(a·b) + bias in the type out, with no gradient.
Tensor scaled_product(const Tensor& a, const Tensor& b, const Tensor& row_scales, const Tensor& col_scales, const Tensor& bias, const Tensor& addend, at::ScalarType out) {
  TORCH_CHECK(!row_scales.defined() || row_scales.numel() == a.size(0), row_scales.sizes(), " does not fit ", a.sizes());
  // bf16 holds every int8 exactly.
  auto compute = a.scalar_type() == at::kChar ? at::kBFloat16 : a.scalar_type();
  return multiply(as_rows(a), b, compute, a.new_empty({a.size(0), b.size(1)}, out), {as_rows(addend), as_floats(bias), row_scales, col_scales});
}
FLOW_OP(scaled_product);

// as_int8_layer makes y, which was computed without history, a function of x and bias through the frozen
// weight codes·scales. It holds only those for the backward pass, and it serves every device.
Tensor as_int8_layer(const Tensor& y, const Tensor& x, const Tensor& codes, const Tensor& scales, const Tensor& bias, bool with_loops) {
  const bool for_x = wants_grad(x), for_bias = wants_grad(bias);
  return record({x, bias}, [&](Backward& backward) {
    backward = [=](const Tensor& dy) {
      Tensor dx;
      // In fp16 a gradient times a scale could vanish, so there the weight takes the scale.
      if (for_x && with_loops && dy.scalar_type() != at::kHalf) dx = scaled_product(dy.mul(scales).to(dy.dtype()), codes, {}, {}, {}, {}, dy.scalar_type());
      else if (for_x && with_loops) dx = scaled_product(dy, codes.mul(scales.unsqueeze(1)), {}, {}, {}, {}, dy.scalar_type());
      else if (for_x) dx = dy.mm(codes.mul(scales.unsqueeze(1)).to(dy.dtype()));
      return Tensors{dx, for_bias ? dy.sum(0, false, at::kFloat) : Tensor()};
    };
    return y.detach();
  });
}
FLOW_OP(as_int8_layer);

}  // namespace
}  // namespace flow
