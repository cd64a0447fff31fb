#pragma once

// What an op's front needs to call a kernel.

#include <type_traits>

#include "voxfit/memory/card.h"
#include "voxfit/memory/ledger.h"
#include "voxfit/ops/cpu/lanes.h"
#include "voxfit/ops/cuda/launch.h"
#include "voxfit/ops/kernels/kernel.h"

namespace voxfit {

// Runs a kernel (see kernels/kernel.h) on `rows` rows of at most `width` columns. `depth` is about how many
// values it visits for each column. A dry run stops here.
template <class Kernel>
void launch(Device device, int64_t rows, int64_t width, const Kernel& kernel, int64_t depth = 1) {
  if (DryRun::active() || rows == 0) return;
  if (device == Device::kCpu) return cpu::launch(rows, width * depth, kernel);
#ifdef VOXFIT_CUDA
  cuda::launch(rows, width, kernel, card::stream());
#endif
}

// Null for an undefined tensor.
template <class T = float>
T* pointer(const Tensor& tensor) {
  return tensor.defined() ? static_cast<T*>(tensor.data_ptr()) : nullptr;
}

inline int width_of(const Tensor& tensor) { return static_cast<int>(tensor.size(-1)); }

// Calls `body` with a value of the kernels' type for `type`.
template <class Body>
void with_type(Type type, Body body) {
  if (type == at::kBFloat16) return body(kernels::Bf16{});
  if (type == at::kHalf) return body(kernels::Fp16{});
  require(type == at::kFloat, "kernels take fp32, bf16 or fp16, not ", type);
  body(float{});
}

// For a type that is either fp32 or the same as `narrow`.
template <class Body>
void with_types(Type wide, Type narrow, Body body) {
  require(wide == at::kFloat || wide == narrow, "no kernel takes ", wide, " with ", narrow);
  with_type(narrow, [&]<class T>(T value) {
    if (wide == at::kFloat) return body(float{}, value);
    body(value, value);
  });
}

// Uninitialised room for `count` structs.
template <class T>
Tensor allocate_array(int64_t count, Device device) {
  return allocate({count * static_cast<int64_t>(sizeof(T))}, at::kByte, device);
}

}  // namespace voxfit
