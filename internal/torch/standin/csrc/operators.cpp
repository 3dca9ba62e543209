// CPU versions of the operators that flow calls on CUDA, which refuse what the real ones refuse.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace {

using at::Tensor;
using Stack = torch::jit::Stack;

// Call reads the arguments by name, because their order differs between versions of libtorch.
struct Call {
  Call(const c10::OperatorHandle& op, Stack* stack) : schema(op.schema()), args(stack->end() - schema.arguments().size(), stack->end()) {
    stack->resize(stack->size() - args.size());
  }
  const c10::IValue& operator[](const char* name) const { return args.at(schema.argumentIndexWithName(name).value()); }
  const c10::FunctionSchema& schema;
  Stack args;
};

struct Document {
  int64_t first_query, queries, first_key, keys;
  Tensor q, k, v, weights, mask;  // [heads, tokens, …] in fp32
  Tensor of_queries(const Tensor& t) const { return t.narrow(0, first_query, queries).transpose(0, 1); }
  Tensor of_keys(const Tensor& t) const { return t.narrow(0, first_key, keys).transpose(0, 1); }
};

std::vector<Document> documents(const Call& c) {
  const Tensor q = c["query"].toTensor(), k = c["key"].toTensor(), v = c["value"].toTensor();
  const Tensor query_offsets = c["cum_seq_q"].toTensor(), key_offsets = c["cum_seq_k"].toTensor();
  TORCH_CHECK(q.scalar_type() == at::kHalf || q.scalar_type() == at::kBFloat16, "flash attention takes only fp16 and bf16");
  for (auto& t : {q, k, v}) TORCH_CHECK(t.dim() == 3 && t.dtype() == q.dtype() && t.stride(2) == 1, "flash attention takes one type, with contiguous heads");
  TORCH_CHECK(q.size(2) % 8 == 0 && q.size(2) <= 256 && q.size(1) % k.size(1) == 0, "flash attention has no kernel for ", q.sizes());
  const int32_t *qs = query_offsets.data_ptr<int32_t>(), *ks = key_offsets.data_ptr<int32_t>();
  const int64_t left = c["window_size_left"].isNone() ? -1 : c["window_size_left"].toInt();
  const int64_t right = c["is_causal"].toBool() ? 0 : c["window_size_right"].isNone() ? -1 : c["window_size_right"].toInt();
  const double rate = c["dropout_p"].toDouble();
  std::vector<Document> all;
  for (int64_t i = 0; i + 1 < query_offsets.numel(); i++) {
    Document d{qs[i], qs[i + 1] - qs[i], ks[i], ks[i + 1] - ks[i]};
    TORCH_CHECK(d.queries <= c["max_q"].toInt() && d.keys <= c["max_k"].toInt(), "a document is longer than the stated longest");
    auto spread = [&](const Tensor& t) { return d.of_keys(t).to(at::kFloat).repeat_interleave(q.size(1) / k.size(1), 0); };
    d.q = d.of_queries(q).to(at::kFloat), d.k = spread(k), d.v = spread(v);
    Tensor seen = d.q.new_ones({d.queries, d.keys});
    if (right >= 0) seen = seen.tril(d.keys - d.queries + right);
    if (left >= 0) seen = seen.triu(d.keys - d.queries - left);
    d.weights = d.q.matmul(d.k.mT()).mul(c["scale"].toDouble()).add(seen.log()).softmax(2);
    // The same in both passes, which is all that a stand-in's dropout must be.
    d.mask = d.q.new_full(d.weights.sizes(), 0.6180339887, at::kDouble).flatten().cumsum(0).frac().ge(rate).view(d.weights.sizes()).div(1 - rate);
    all.push_back(d);
  }
  return all;
}

void flash_forward(const c10::OperatorHandle& op, Stack* stack) {
  const Call c(op, stack);
  const Tensor q = c["query"].toTensor(), out = q.new_empty(q.sizes());
  for (auto& d : documents(c)) d.of_queries(out).copy_(d.weights.mul(d.mask).matmul(d.v));
  stack->emplace_back(out);
  for (size_t i = 1; i < c.schema.returns().size(); i++) stack->emplace_back(q.new_zeros({1}, at::kFloat));
}

void flash_backward(const c10::OperatorHandle& op, Stack* stack) {
  const Call c(op, stack);
  const Tensor q = c["query"].toTensor(), k = c["key"].toTensor(), dq = q.new_empty(q.sizes()), dk = k.new_empty(k.sizes()), dv = k.new_empty(k.sizes());
  auto shared = [&](const Tensor& t) { return t.unflatten(0, {k.size(1), -1}).sum(1); };
  for (auto& d : documents(c)) {
    const Tensor dy = d.of_queries(c["grad_out"].toTensor()).to(at::kFloat), slopes = dy.matmul(d.v.mT()).mul(d.mask).mul(d.weights);
    const Tensor scores = slopes.sub(d.weights.mul(slopes.sum(2, true))).mul(c["scale"].toDouble());
    d.of_queries(dq).copy_(scores.matmul(d.k));
    d.of_keys(dk).copy_(shared(scores.mT().matmul(d.q)));
    d.of_keys(dv).copy_(shared(d.weights.mul(d.mask).mT().matmul(dy)));
  }
  stack->insert(stack->end(), {dq, dk, dv});
}

Tensor int_product(const Tensor& a, const Tensor& b) {
  TORCH_CHECK(a.scalar_type() == at::kChar && b.scalar_type() == at::kChar, "_int_mm takes int8");
  TORCH_CHECK(a.size(0) > 16 && a.size(1) % 8 == 0 && b.size(1) % 8 == 0, "CUDA cannot multiply ", a.sizes(), " by ", b.sizes(), " in int8");
  return a.to(at::kDouble).mm(b.to(at::kDouble)).to(at::kInt);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CPU, m) {
  c10::WarningUtils::WarningHandlerGuard quiet([] {
    static struct : c10::WarningHandler {
      void process(const c10::Warning&) override {}  // about replacing _int_mm
    } handler;
    return &handler;
  }());
  m.impl("_flash_attention_forward", torch::CppFunction::makeFromBoxedFunction<flash_forward>());
  m.impl("_flash_attention_backward", torch::CppFunction::makeFromBoxedFunction<flash_backward>());
  m.impl("_int_mm", int_product);
}
