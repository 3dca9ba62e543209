// What every operator file shares: how operators are registered, and how they join autograd.
// It includes little, because each header of libtorch costs seconds in every file.
#pragma once
#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <tuple>
#include <vector>

namespace flow {

using at::Tensor;
using Tensors = std::vector<Tensor>;
using Ints = std::vector<int64_t>;

// Arguments and results cross the border as 64-bit words, each value led by its kind. The Go side
// of this format is wire.go.
enum Kind : int64_t { kNone, kInt, kFloat, kBool, kString, kTensor, kInts, kTensors, kNamed };

class Reader {
 public:
  Reader(const int64_t* words, int64_t n) : at_(words), end_(words + n) {}
  bool done() const { return at_ == end_; }
  Kind peek() const;
  void skip() { at_++; }
  // T is int64_t, double, bool, std::string, at::ScalarType, Tensor (undefined for none), Ints or Tensors.
  template <class T> T read();

 private:
  void expect(Kind kind);
  const int64_t *at_, *end_;
};
template <> int64_t Reader::read();
template <> double Reader::read();
template <> bool Reader::read();
template <> std::string Reader::read();
template <> at::ScalarType Reader::read();
template <> Tensor Reader::read();
template <> Ints Reader::read();
template <> Tensors Reader::read();

// Each adds a result to the call in progress.
void reply(int64_t v);
void reply(double v);
void reply(const std::string& v);
void reply(const Tensor& v);
void reply(const Ints& v);
void reply(const Tensors& v);

using Operator = std::function<void(Reader&)>;
void define(const char* name, Operator op);
Operator libtorch_operator(const std::string& name);

template <class R, class... A> bool define(const char* name, R (*f)(A...)) {
  define(name, Operator([f](Reader& in) {
    std::tuple<std::decay_t<A>...> args{in.read<std::decay_t<A>>()...};  // Braces read left to right.
    TORCH_CHECK(in.done(), "too many arguments");
    if constexpr (std::is_void_v<R>) std::apply(f, args);
    else reply(std::apply(f, args));
  }));
  return true;
}

// FLOW_OP(f) lets Go call f as "flow::f".
#define FLOW_OP(f) [[maybe_unused]] static const bool f##_defined = ::flow::define("flow::" #f, f)

// Backward maps the output's gradient to one gradient for each input, undefined where there is none.
using Backward = std::function<Tensors(const Tensor&)>;

// wants_grad reports whether autograd would ask for t's gradient, were t used now.
bool wants_grad(const Tensor& t);

// record runs forward with autograd off and makes its result a differentiable function of inputs.
// What forward stores in its argument runs in the backward pass and is then dropped, so it holds
// the saved tensors. It must not hold the result itself, only a detached alias.
Tensor record(const Tensors& inputs, const std::function<Tensor(Backward&)>& forward);

// GradSink is where a weight's fp32 gradient goes: for an fp32 leaf, straight into its own
// gradient, which saves a temporary and a pass; otherwise into a tensor that autograd passes on.
struct GradSink {
  explicit GradSink(const Tensor& weight);
  // zeroed returns buffer, ready to be added to.
  Tensor& zeroed();
  // result is what Backward returns for the weight.
  Tensor result() const { return in_place ? Tensor() : buffer; }

  Tensor buffer;
  bool fresh;  // The buffer holds nothing yet: overwrite it, or call zeroed.
  bool in_place;
};

}  // namespace flow
