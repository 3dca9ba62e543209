// Every operator of libtorch, reached by name through its dispatcher.
#include <ATen/core/dispatch/Dispatcher.h>

#include "bridge.h"

namespace flow {
namespace {

// Go's values say less than a schema's types, so the schema settles what a value means.
c10::IValue read_as(Reader& in, const c10::Argument& arg) {
  c10::TypePtr type = arg.type();
  if (auto optional = type->castRaw<c10::OptionalType>()) type = optional->getElementType();
  switch (in.peek()) {
    case kInt:
      if (type->kind() == c10::TypeKind::FloatType) return double(in.read<int64_t>());
      return in.read<int64_t>();
    case kFloat:
      return in.read<double>();
    case kBool:
      return in.read<bool>();
    case kString:
      if (type->kind() == c10::TypeKind::DeviceObjType) return c10::Device(in.read<std::string>());
      return in.read<std::string>();
    case kTensor:
      return in.read<Tensor>();
    case kInts:
      return in.read<Ints>();
    case kTensors: {
      auto tensors = in.read<Tensors>();
      auto list = type->castRaw<c10::ListType>();
      if (!list || list->getElementType()->kind() != c10::TypeKind::OptionalType) return tensors;
      c10::List<std::optional<Tensor>> optional;
      for (auto& t : tensors) optional.push_back(t.defined() ? std::optional(t) : std::nullopt);
      return optional;
    }
    default:
      in.skip();
      return {};
  }
}

void reply_any(const c10::IValue& v) {
  if (v.isTensor()) reply(v.toTensor());
  else if (v.isInt()) reply(v.toInt());
  else if (v.isBool()) reply(int64_t(v.toBool()));
  else if (v.isDouble()) reply(v.toDouble());
  else if (v.isList())
    for (const auto& item : v.toListRef()) reply_any(item);
  else reply(Tensor());
}

void call(const c10::OperatorHandle& op, Reader& in) {
  const auto& schema = op.schema();
  torch::jit::Stack stack;
  stack.reserve(schema.arguments().size());
  std::unordered_map<std::string, c10::IValue> named;
  while (!in.done()) {
    if (in.peek() == kNamed) {
      in.skip();
      auto name = in.read<std::string>();
      auto index = schema.argumentIndexWithName(name);
      TORCH_CHECK(index, "no argument \"", name, "\" in ", schema);
      named[name] = read_as(in, schema.arguments()[*index]);
    } else {
      TORCH_CHECK(stack.size() < schema.arguments().size(), "too many arguments for ", schema);
      stack.push_back(read_as(in, schema.arguments()[stack.size()]));
    }
  }
  schema.checkAndNormalizeInputs(stack, named);
  op.callBoxed(&stack);
  for (const auto& v : stack) reply_any(v);
}

}  // namespace

Operator libtorch_operator(const std::string& name) {
  size_t dot = name.find('.');
  c10::OperatorName full(name.substr(0, dot), dot == name.npos ? "" : name.substr(dot + 1));
  if (full.name.find("::") == name.npos) full.name = "aten::" + full.name;
  auto& dispatcher = c10::Dispatcher::singleton();
  if (auto op = dispatcher.findSchema(full)) return [op = *op](Reader& in) { call(op, in); };
  std::string overloads;
  for (const auto& other : dispatcher.getAllOpNames())
    if (other.name == full.name) overloads += " ." + other.overload_name;
  TORCH_CHECK(false, "libtorch has no such operator", overloads.empty() ? "" : "; its overloads are", overloads);
}

}  // namespace flow
