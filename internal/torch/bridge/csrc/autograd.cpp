// The one autograd function behind all fused operators, and Go's handles on autograd.
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "bridge.h"

namespace flow {
namespace {

using torch::autograd::AutogradContext;

struct Saved : torch::CustomClassHolder {
  Backward backward;
  std::vector<bool> present;  // Which inputs were defined, and so are known to autograd.
};

struct Call {
  const std::function<Tensor(Backward&)>* forward;
  c10::intrusive_ptr<Saved> saved;
};

struct Fused : torch::autograd::Function<Fused> {
  static Tensor forward(AutogradContext* ctx, at::TensorList, const Call* call) {
    ctx->saved_data["saved"] = c10::IValue::make_capsule(call->saved);
    return (*call->forward)(call->saved->backward);
  }

  static Tensors backward(AutogradContext* ctx, Tensors grads) {
    auto saved = c10::static_intrusive_pointer_cast<Saved>(ctx->saved_data["saved"].toCapsule());
    Backward backward = std::exchange(saved->backward, nullptr);
    TORCH_CHECK(backward, "backward ran twice through the same operator");
    Tensors all = backward(grads[0]), known;
    for (size_t i = 0; i < saved->present.size(); i++)
      if (saved->present[i]) known.push_back(all.at(i));
    known.emplace_back();  // For the Call.
    return known;
  }
};

void backward(const Tensor& t, const Tensor& grad) { torch::autograd::backward({t}, {grad}); }
FLOW_OP(backward);

int64_t set_grad_mode(bool on) {
  bool was = c10::GradMode::is_enabled();
  c10::GradMode::set_enabled(on);
  return was;
}
FLOW_OP(set_grad_mode);

Tensor leaf(const Tensor& t) { return t.detach().set_requires_grad(true); }
FLOW_OP(leaf);

void set_requires_grad(const Tensor& t, bool on) { t.requires_grad_(on); }
FLOW_OP(set_requires_grad);

int64_t requires_grad(const Tensor& t) { return t.requires_grad(); }
FLOW_OP(requires_grad);

Tensor grad(const Tensor& t) { return t.grad(); }
FLOW_OP(grad);

void clear_grads(const Tensors& all) {
  for (auto& t : all) t.mutable_grad().reset();
}
FLOW_OP(clear_grads);

}  // namespace

bool wants_grad(const Tensor& t) { return t.defined() && t.requires_grad() && c10::GradMode::is_enabled(); }

Tensor record(const Tensors& inputs, const std::function<Tensor(Backward&)>& forward) {
  if (std::none_of(inputs.begin(), inputs.end(), wants_grad)) {
    c10::AutoGradMode off(false);
    Backward unused;
    return forward(unused);
  }
  const Call call{&forward, c10::make_intrusive<Saved>()};
  Tensors known;
  for (auto& t : inputs) {
    call.saved->present.push_back(t.defined());
    if (t.defined()) known.push_back(t);
  }
  return Fused::apply(at::TensorList(known), &call);
}

GradSink::GradSink(const Tensor& weight) {
  in_place = weight.is_leaf() && weight.scalar_type() == at::kFloat && weight.is_contiguous();
  fresh = !in_place || !weight.grad().defined();
  buffer = fresh ? weight.new_empty(weight.sizes(), weight.options().dtype(at::kFloat)) : weight.grad().contiguous();
  if (in_place) weight.mutable_grad() = buffer;
}

Tensor& GradSink::zeroed() {
  if (std::exchange(fresh, false)) buffer.zero_();
  return buffer;
}

}  // namespace flow
