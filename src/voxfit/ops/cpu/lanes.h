#pragma once

// Runs the kernels of ../kernels on the CPU; see kernel.h there for what Lanes must do.

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "voxfit/base/portable.h"
#include "voxfit/ops/cpu/threads.h"

namespace voxfit::cpu {

struct Lanes {
  // Of 16 bits, in the widest vector. A loop is quickest over a multiple of them.
  static constexpr int kLanes = 32;

  template <class Body>
  VOXFIT_INLINE void each(int n, Body body) const {
#pragma omp simd
    for (int c = 0; c < n; ++c) body(c);
  }

  template <class Value>
  VOXFIT_INLINE float sum(int n, Value value) const {
    return sum(n, value, [](int /*first*/) {});
  }

  // Also calls `before(first)` ahead of each kLanes values.
  template <class Value, class Before>
  VOXFIT_INLINE float sum(int n, Value value, Before before) const {
    // Each lane's own sum, and then a tree. A compiler's reduction adds the lanes one after the other.
    std::array<float, kLanes> totals{};
    int first = 0;
    for (; first + kLanes <= n; first += kLanes) {
      before(first);
      each(kLanes, [&](int c) { totals[c] += value(first + c); });
    }
    each(n - first, [&](int c) { totals[c] += value(first + c); });
#pragma GCC unroll 5
    for (int half = kLanes / 2; half > 0; half /= 2)
      each(half, [&](int c) { totals[c] += totals[half + c]; });
    return totals[0];
  }

  template <class Value>
  VOXFIT_INLINE float max(int n, Value value) const {
    // Compared as integers that sort as the floats do: compilers vectorise only such a maximum without
    // -ffast-math.
    const auto sortable = [](int32_t bits) {
      return bits ^ ((bits >> 31) & std::numeric_limits<int32_t>::max());
    };
    int32_t top = std::numeric_limits<int32_t>::min();
    for (int c = 0; c < n; ++c)
      top = greater(top, sortable(__builtin_bit_cast(int32_t, static_cast<float>(value(c)))));
    return __builtin_bit_cast(float, sortable(top));
  }

  template <class Value>
  VOXFIT_INLINE void add_columns(int64_t begin, int64_t end, int n, float* to, Value value) const {
    for (int64_t r = begin; r < end; ++r) each(n, [&](int c) { to[c] += value(r, c); });
  }

  template <class Body>
  VOXFIT_INLINE void once(Body body) const {
    body();
  }

  VOXFIT_INLINE void sync() const {}
};

constexpr int kCacheLine = 64;

// Into the second cache. Any address is harmless.
VOXFIT_INLINE void prefetch_line(const void* place) { __builtin_prefetch(place, 0, 2); }

enum class VectorUnit : uint8_t { kBaseline, kAvx2, kAvx512 };

// The widest that this CPU has, or the one that ATEN_CPU_CAPABILITY names.
VectorUnit vector_unit();

// `body`, with all that it calls inlined, is compiled once for each vector unit. It is taken by value so that
// the compiler can see that no store changes what it captured.
template <class Body>
[[gnu::flatten]] void run_baseline(Body body) {
  body();
}

#ifdef __x86_64__
template <class Body>
[[gnu::flatten, gnu::target("avx2,fma,bmi2")]] void run_avx2(Body body) {
  body();
}

template <class Body>
[[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,bmi2")]] void run_avx512(Body body) {
  body();
}
#endif

template <class Body>
void vectorized(const Body& body) {
#ifdef __x86_64__
  if (vector_unit() == VectorUnit::kAvx512) return run_avx512(body);
  if (vector_unit() == VectorUnit::kAvx2) return run_avx2(body);
#endif
  run_baseline(body);
}

template <class Kernel>
void launch(int64_t rows, int64_t values_per_row, const Kernel& kernel) {
  constexpr int64_t kValuesWorthATask = 8192;
  const int64_t tasks = std::clamp<int64_t>(rows * values_per_row / kValuesWorthATask, 1,
                                            std::min<int64_t>(rows, 4L * thread_count()));
  parallel_tasks(tasks, [&](int64_t task, int /*thread*/) {
    vectorized([kernel, begin = rows * task / tasks, end = rows * (task + 1) / tasks] {
      const Kernel own = kernel;
      for (int64_t row = begin; row < end; ++row) own(Lanes{}, row);
    });
  });
}

}  // namespace voxfit::cpu
