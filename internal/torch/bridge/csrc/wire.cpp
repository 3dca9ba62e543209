// The three functions that Go calls, and the format of their arguments and results.
#include <pthread.h>

#include <cstring>
#include <mutex>
#include <unordered_map>

#include "bridge.h"

namespace flow {
namespace {

enum Status : int64_t { kOK, kFailed, kOutOfMemory };

// The status, the number of words that follow, then the results of this thread's last call.
thread_local Ints results;

// Never destroyed: Go may still call while the process exits.
auto& operators() {
  static auto* all = new std::unordered_map<std::string, Operator>;
  return *all;
}

template <class F> const int64_t* guard(F f) {
  auto fail = [](Status status, const char* why) {
    results.assign({status, 0});
    reply(std::string(why));
  };
  results.assign({kOK, 0});
  try {
    f();
  } catch (const c10::OutOfMemoryError& e) {
    fail(kOutOfMemory, e.what_without_backtrace());
  } catch (const c10::Error& e) {
    fail(kFailed, e.what_without_backtrace());
  } catch (const std::bad_alloc& e) {
    fail(kOutOfMemory, e.what());
  } catch (const std::exception& e) {
    fail(kFailed, e.what());
  } catch (...) {
    fail(kFailed, "unknown C++ exception");
  }
  results[1] = results.size() - 2;
  return results.data();
}

}  // namespace

Kind Reader::peek() const {
  TORCH_CHECK(!done(), "too few arguments");
  return Kind(*at_);
}

void Reader::expect(Kind kind) {
  static const char* names[] = {"none", "int", "float", "bool", "string", "tensor", "ints", "tensors", "name"};
  TORCH_CHECK(peek() == kind, "got ", names[peek()], " for an argument that takes ", names[kind]);
  at_++;
}

template <> int64_t Reader::read() { return expect(kInt), *at_++; }
template <> bool Reader::read() { return expect(kBool), *at_++ != 0; }
template <> at::ScalarType Reader::read() { return at::ScalarType(read<int64_t>()); }

template <> double Reader::read() {
  expect(kFloat);
  double v;
  std::memcpy(&v, at_++, sizeof v);
  return v;
}

template <> std::string Reader::read() {
  expect(kString);
  int64_t n = *at_++;
  std::string v(reinterpret_cast<const char*>(at_), n);
  at_ += (n + 7) / 8;
  return v;
}

template <> Tensor Reader::read() {
  if (peek() == kNone) return skip(), Tensor();
  expect(kTensor);
  return *reinterpret_cast<Tensor*>(*at_++);
}

template <> Ints Reader::read() {
  expect(kInts);
  int64_t n = *at_++;
  at_ += n;
  return Ints(at_ - n, at_);
}

template <> Tensors Reader::read() {
  expect(kTensors);
  Tensors v(*at_++);
  for (auto& t : v) t = read<Tensor>();
  return v;
}

void reply(int64_t v) { results.insert(results.end(), {kInt, v}); }

void reply(double v) {
  results.insert(results.end(), {kFloat, 0});
  std::memcpy(&results.back(), &v, sizeof v);
}

void reply(const std::string& v) {
  results.insert(results.end(), {kString, int64_t(v.size())});
  size_t at = results.size();
  results.resize(at + (v.size() + 7) / 8);
  std::memcpy(results.data() + at, v.data(), v.size());
}

// The type and shape travel with the handle, so that Go needs no further call for them.
void reply(const Tensor& v) {
  if (!v.defined()) return results.push_back(kNone);
  results.insert(results.end(), {kTensor, reinterpret_cast<int64_t>(new Tensor(v)), int64_t(v.scalar_type()), v.dim()});
  results.insert(results.end(), v.sizes().begin(), v.sizes().end());
}

void reply(const Ints& v) {
  for (int64_t i : v) reply(i);
}

void reply(const Tensors& v) {
  for (auto& t : v) reply(t);
}

void define(const char* name, Operator op) { operators()[name] = std::move(op); }

}  // namespace flow

#pragma GCC visibility push(default)
extern "C" {

// flow_call runs an operator. With no operator it looks one up by name and returns its handle.
const int64_t* flow_call(const flow::Operator* op, const int64_t* words, int64_t n) {
  return flow::guard([&] {
    flow::Reader in(words, n);
    if (op) return (*op)(in);
    static std::mutex mutex;
    std::lock_guard lock(mutex);
    auto name = in.read<std::string>();
    auto found = flow::operators().find(name);
    if (found == flow::operators().end()) found = flow::operators().emplace(name, flow::libtorch_operator(name)).first;
    flow::reply(reinterpret_cast<int64_t>(&found->second));
  });
}

void flow_free(at::Tensor* const* tensors, int64_t n) {
  while (n--) delete tensors[n];
}

uintptr_t flow_thread() { return (uintptr_t)pthread_self(); }
}
#pragma GCC visibility pop
