#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "voxfit/memory/arena.h"

// Every tensor of a run is made here, so that one piece of code can count it beforehand and cap it
// afterwards. No global allocator is replaced, except for a user's own model; see library_tensors.h.
namespace voxfit {

using at::Tensor;
using Shape = c10::IntArrayRef;
using Type = c10::ScalarType;

enum class Device : uint8_t { kCpu, kCuda };

// Uninitialised and contiguous. Throws OutOfMemory past the limit.
Tensor allocate(Shape shape, Type type, Device device);

// Host memory that `device` can read and write directly: page-locked for a GPU.
Tensor allocate_shared(Shape shape, Type type, Device device);

// While one is alive, allocate() on this thread makes Meta tensors and counts what they would take on their
// device, and ops stop before their kernels.
class DryRun {
 public:
  DryRun();
  ~DryRun();
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;

  static bool active();
  int64_t peak_bytes() const { return tally_->peak; }

  struct Tally {
    int64_t live = 0;
    int64_t peak = 0;
  };

 private:
  std::shared_ptr<Tally> tally_;  // shared with the tensors, which may outlive the run
  std::shared_ptr<Tally> outer_;
};

// Caps the tensors on a device while it is alive. On the host, those that a program kept from before are not
// counted.
class TensorLimit {
 public:
  TensorLimit(Device device, int64_t bytes);
  ~TensorLimit();
  TensorLimit(const TensorLimit&) = delete;
  TensorLimit& operator=(const TensorLimit&) = delete;

  void change(int64_t bytes) const;

 private:
  Device device_;
  int64_t earlier_bytes_;
};

// The most bytes of tensors that were alive on the device since the last call.
int64_t take_peak_tensor_bytes(Device device);

// For testing recovery: the `count`th real allocation from now fails. Zero disarms it.
void fail_allocation(int64_t count);
int64_t allocations_made();

// Between the host and `device`, in either direction, and complete on return. Nothing happens in a dry run.
void copy_bytes(void* to, const void* from, int64_t bytes, Device device);

inline Device home_of(const Tensor& tensor) { return tensor.is_cuda() ? Device::kCuda : Device::kCpu; }

Tensor upload_bytes(const void* values, Shape shape, Type type, Device device);

// A copy on the device of plain values or structs, for a kernel to read.
template <class T>
Tensor upload(const std::vector<T>& values, Device device) {
  return upload_bytes(values.data(), {static_cast<int64_t>(values.size() * sizeof(T))}, at::kByte, device);
}

// Of a contiguous tensor. In a dry run it is empty.
template <class T>
std::vector<T> download(const Tensor& tensor) {
  std::vector<T> values(DryRun::active() ? 0 : tensor.nbytes() / sizeof(T));
  copy_bytes(values.data(), tensor.data_ptr(), static_cast<int64_t>(values.size() * sizeof(T)),
             home_of(tensor));
  return values;
}

}  // namespace voxfit
