#pragma once

// For the few headers that both the C++ compiler and nvcc read.

#include <cstdint>

#ifdef __CUDACC__
#define VOXFIT_INLINE __host__ __device__ __forceinline__
#else
#define VOXFIT_INLINE __attribute__((always_inline)) inline
#endif

namespace voxfit {

VOXFIT_INLINE constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
VOXFIT_INLINE constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

// By value, unlike std::min and std::max, so that they run on a GPU and vectorise on a CPU.
template <class T>
VOXFIT_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
VOXFIT_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

}  // namespace voxfit
