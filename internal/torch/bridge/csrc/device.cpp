// Devices, their settings, and tensors' raw memory. It includes no CUDA header.
#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>

#include "allocator.h"
#include "bridge.h"

namespace flow {
namespace {

int64_t gpus() {
  auto& cuda = at::detail::getCUDAHooks();
  return cuda.hasCUDA() ? cuda.deviceCount() : 0;
}
FLOW_OP(gpus);

// open makes the calling thread the device's own, and returns its number of CPU threads.
int64_t open(const std::string& name, int64_t threads, bool deterministic) {
  install_allocator();
  at::init_num_threads();
  at::set_num_threads(threads);
  if (c10::Device device(name); device.is_cuda()) {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    at::accelerator::setDeviceIndex(device.index());
  }
  at::globalContext().setDeterministicAlgorithms(deterministic, false);
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  return at::get_num_threads();
}
FLOW_OP(open);

void seed(const std::string& name, int64_t seed) {
  auto generator = at::globalContext().defaultGenerator(c10::Device(name));
  std::lock_guard lock(generator.mutex());
  generator.set_current_seed(seed);
}
FLOW_OP(seed);

Ints memory(const std::string& name) {
  c10::Device device(name);
  if (device.is_cpu()) {
    auto use = cpu_memory();
    return {use.allocated, use.peak, use.reserved};
  }
  auto stats = at::accelerator::getDeviceStats(device.index());
  return {stats.allocated_bytes[0].current, stats.allocated_bytes[0].peak, stats.reserved_bytes[0].current};
}
FLOW_OP(memory);

void reset_peak(const std::string& name) {
  if (c10::Device device(name); device.is_cuda()) at::accelerator::resetPeakStats(device.index());
  else reset_cpu_peak();
}
FLOW_OP(reset_peak);

void trim(const std::string& name) {
  if (c10::Device(name).is_cuda()) at::accelerator::emptyCache();
  trim_cpu_memory();
}
FLOW_OP(trim);

void synchronize(const std::string& name) {
  if (c10::Device device(name); device.is_cuda()) at::accelerator::synchronizeDevice(device.index());
}
FLOW_OP(synchronize);

int64_t address(const Tensor& t) {
  TORCH_CHECK(t.is_cpu() && t.is_contiguous(), "only a contiguous tensor in host memory has bytes to show");
  return reinterpret_cast<int64_t>(t.data_ptr());
}
FLOW_OP(address);

int64_t device_address(const Tensor& t) {
  TORCH_CHECK(t.is_contiguous(), "a kernel takes only contiguous tensors");
  return reinterpret_cast<int64_t>(t.data_ptr());
}
FLOW_OP(device_address);

}  // namespace
}  // namespace flow
