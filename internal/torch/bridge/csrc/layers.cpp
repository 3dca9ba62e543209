// The layers between the products, on the CPU.
#include "team.h"

namespace flow {
namespace {

void same_shape(const Tensor& a, const Tensor& b) {
  TORCH_CHECK(!a.defined() || !b.defined() || a.sizes() == b.sizes(), a.sizes(), " does not fit ", b.sizes());
}

cpu::Matrix rows_of(const Tensor& contiguous) { return matrix(as_rows(contiguous)); }

Tensor norm(const Tensor& input, const Tensor& weight, const Tensor& bias, bool centred, double offset, double eps, at::ScalarType out) {
  const int64_t width = input.size(-1);
  for (auto& v : {weight, bias}) TORCH_CHECK(!v.defined() || v.numel() == width, v.sizes(), " does not fit ", input.sizes());
  return record({input, weight, bias}, [&](Backward& backward) {
    const Tensor x = as_rows(input.reshape({-1, width})), y = empty_as(input, out), stats = x.new_empty({x.size(0), 2}, at::kFloat);
    const Tensor gain = !weight.defined() ? stats.new_ones({width}) : offset == 0 ? as_floats(weight) : as_floats(weight).add(offset);
    const cpu::Norm n{matrix(x), floats(gain), centred, floats(stats)};
    loops().norm(n, floats(as_floats(bias)), eps, matrix(y.view({-1, width})));
    backward = [n, x, kept = Tensors{gain, stats}, biased = bias.defined()](const Tensor& grad) {
      Tensor dx = empty_as(x, x.scalar_type()), gains = zero_parts(x), biases = biased ? zero_parts(x) : Tensor();
      loops().norm_backward(n, matrix(as_rows(grad.reshape(x.sizes()))), matrix(dx), matrix(gains), matrix(biases));
      return Tensors{dx.view(grad.sizes()), gains.sum(0), biased ? biases.sum(0) : biases};
    };
    return y;
  });
}
FLOW_OP(norm);

// activate returns f(x), times up if there is one.
Tensor activate(const Tensor& input, const Tensor& factor, int64_t kind) {
  same_shape(input, factor);
  return record({input, factor}, [&](Backward& backward) {
    const auto f = cpu::Activation(kind);
    const Tensor x = as_rows(input), up = as_rows(factor), y = empty_as(input, input.scalar_type());
    loops().activate(f, matrix(x), matrix(up), rows_of(y));
    // ReLU's slope shows in its result, which the next layer keeps anyway.
    backward = [f, up, x = f == cpu::kReLU && !up.defined() ? as_rows(y.detach()) : x](const Tensor& grad) {
      Tensor dx = empty_as(grad, x.scalar_type()), dup = up.defined() ? empty_as(grad, up.scalar_type()) : up;
      loops().activate_backward(f, matrix(x), matrix(up), matrix(as_rows(grad)), rows_of(dx), rows_of(dup));
      return Tensors{dx, dup};
    };
    return y;
  });
}
FLOW_OP(activate);

Tensor rotary(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  same_shape(cos, sin);
  TORCH_CHECK(x.dim() == 3 && cos.dim() == 2 && cos.size(0) == x.size(0) && 2 * cos.size(1) == x.size(2), cos.sizes(), " does not fit ", x.sizes());
  auto turn = [=](const Tensor& from, float sign) {
    Tensor y = empty_as(from, from.scalar_type());
    loops().rotary(matrix(as_rows(from)), matrix(as_rows(cos)), matrix(as_rows(sin)), sign, rows_of(y));
    return y;
  };
  return record({x}, [&](Backward& backward) {
    backward = [turn](const Tensor& grad) { return Tensors{turn(grad, -1)}; };
    return turn(x, 1);
  });
}
FLOW_OP(rotary);

Tensor dropout_add(const Tensor& residual, const Tensor& x, double rate, int64_t seed) {
  same_shape(residual, x);
  auto drop = [dropout = cpu::Dropout{float(rate), uint64_t(seed)}](const Tensor& base, const Tensor& from, at::ScalarType type) {
    Tensor y = empty_as(from, type);
    loops().dropout_add(matrix(as_rows(base)), matrix(as_rows(from)), dropout, rows_of(y));
    return y;
  };
  return record({residual, x}, [&](Backward& backward) {
    backward = [drop, rate, type = x.scalar_type()](const Tensor& grad) {
      return Tensors{grad, rate == 0 && type == grad.scalar_type() ? grad : drop({}, grad, type)};
    };
    return drop(residual, x, (residual.defined() ? residual : x).scalar_type());
  });
}
FLOW_OP(dropout_add);

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Ints& query_offsets, const Ints& key_offsets, bool causal, int64_t window, double scale,
                 double rate, int64_t seed) {
  same_shape(k, v);
  TORCH_CHECK(q.dim() == 3 && k.dim() == 3 && q.size(2) == k.size(2) && q.size(1) % k.size(1) == 0, k.sizes(), " does not fit ", q.sizes());
  TORCH_CHECK(query_offsets.size() == key_offsets.size() && query_offsets.back() == q.size(0) && key_offsets.back() == k.size(0), "the documents do not cover the tokens");
  const int64_t documents = query_offsets.size() - 1, heads = q.size(1), width = q.size(2), group = heads / k.size(1);
  for (int64_t i = 0; i < documents; i++)
    TORCH_CHECK(query_offsets[i + 1] - query_offsets[i] <= key_offsets[i + 1] - key_offsets[i], "a document has more queries than keys");
  return record({q, k, v}, [&](Backward& backward) {
    const Tensors in{as_rows(q), as_rows(k), as_rows(v)};
    const Tensor y = empty_as(in[0], q.scalar_type()), log_sums = q.new_empty({heads, q.size(0)}, at::kFloat);
    auto describe = [=] {
      return cpu::Attention{matrix(in[0]), matrix(in[1]), matrix(in[2]), width, documents, query_offsets.data(), key_offsets.data(),
                            causal, window, float(scale), {float(rate), uint64_t(seed)}, floats(log_sums)};
    };
    loops().attention(describe(), matrix(y));
    backward = [=, keys = k.size(0)](const Tensor& grad) {
      Tensor dq = grad.new_empty({grad.size(0), heads, width}), dk = grad.new_empty({keys, heads, width}, group > 1 ? at::kFloat : grad.scalar_type());
      Tensor dv = empty_as(dk, dk.scalar_type());
      loops().attention_backward(describe(), matrix(as_rows(grad)), rows_of(dq), rows_of(dk), rows_of(dv));
      auto shared = [&](const Tensor& t) { return group > 1 ? t.view({keys, -1, group, width}).sum(2) : t; };
      return Tensors{dq, shared(dk), shared(dv)};
    };
    return y;
  });
}
FLOW_OP(attention);

Tensor softmax_loss(const Tensor& logits, const Tensor& targets, bool backward, double scale) {
  TORCH_CHECK(logits.is_contiguous() && targets.is_contiguous() && targets.numel() == logits.size(0), targets.sizes(), " does not fit ", logits.sizes());
  Tensor losses = empty_as(targets, at::kFloat);
  loops().softmax_loss(matrix(logits), targets.data_ptr<int64_t>(), floats(losses), backward, scale);
  return losses;
}
FLOW_OP(softmax_loss);

}  // namespace
}  // namespace flow
