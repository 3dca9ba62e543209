// The optimizer's operators, on the CPU.
#include "team.h"

namespace flow {
namespace {

double sum_squares(const Tensors& all) {
  double total = 0;
  for (auto& t : all) total += loops().sum_squares(floats(as_floats(t)), t.numel());
  return total;
}
FLOW_OP(sum_squares);

// moment takes codes, scales and the three tables of a codebook.
cpu::Moment8 moment(const Tensors& t, int64_t n) {
  TORCH_CHECK(t[0].numel() == n && t[0].is_contiguous() && t[1].numel() == (n + cpu::kMomentBlock - 1) / cpu::kMomentBlock, "the moment does not fit the weight");
  return {t[0].data_ptr<uint8_t>(), floats(t[1]), floats(t[2]), floats(t[3]), t[4].data_ptr<uint8_t>()};
}

// adamw takes each moment as one fp32 tensor, or as the five of an 8-bit one.
void adamw(const Tensor& weight, const Tensor& grad, const Tensors& mean, const Tensors& square, double grad_scale, double keep, double mean_rate,
           double square_rate, double step_size, double root_scale, double eps) {
  const int64_t n = weight.numel();
  TORCH_CHECK(grad.numel() == n && mean.at(0).numel() == n && square.at(0).numel() == n, "the gradient or a moment does not fit the weight");
  const cpu::AdamW a{float(grad_scale), float(keep), float(mean_rate), float(square_rate), float(step_size), float(root_scale), float(eps)};
  if (mean.size() == 1) loops().adamw(a, n, floats(weight), floats(as_floats(grad)), floats(mean[0]), floats(square[0]));
  else loops().adamw8(a, n, floats(weight), floats(as_floats(grad)), moment(mean, n), moment(square, n));
}
FLOW_OP(adamw);

}  // namespace
}  // namespace flow
