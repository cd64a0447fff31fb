#pragma once

// The number types and elementary functions of every kernel. On the CPU they are free of branches and calls,
// so that a loop over them vectorises.

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "voxfit/base/portable.h"

namespace voxfit::kernels {

#ifndef __CUDA_ARCH__
VOXFIT_INLINE uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
VOXFIT_INLINE float float_from(uint32_t bits) { return __builtin_bit_cast(float, bits); }
#endif

// Storage types. Arithmetic is always in float: load() widens, and store() rounds to the nearest even.
enum class Bf16 : uint16_t {};
enum class Fp16 : uint16_t {};

VOXFIT_INLINE float load(float value) { return value; }
VOXFIT_INLINE void store(float& place, float value) { place = value; }

VOXFIT_INLINE float load(Bf16 value) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(static_cast<uint32_t>(value) << 16);
#else
  return float_from(static_cast<uint32_t>(value) << 16);
#endif
}

VOXFIT_INLINE void store(Bf16& place, float value) {
#ifdef __CUDA_ARCH__
  place = static_cast<Bf16>(__bfloat16_as_ushort(__float2bfloat16_rn(value)));
#else
  const uint32_t bits = bits_of(value);
  place = static_cast<Bf16>(std::isnan(value) ? 0x7fc0U : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
#endif
}

VOXFIT_INLINE float load(Fp16 value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(static_cast<uint16_t>(value)));
#else
  const auto bits = static_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffU;
  const uint32_t rebased = (magnitude << 13) + (magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U);
  const uint32_t subnormal = bits_of(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  return float_from((magnitude < 0x400U ? subnormal : rebased) | ((bits & 0x8000U) << 16));
#endif
}

VOXFIT_INLINE void store(Fp16& place, float value) {
#ifdef __CUDA_ARCH__
  place = static_cast<Fp16>(__half_as_ushort(__float2half_rn(value)));
#else
  const uint32_t magnitude = bits_of(value) & 0x7fffffffU;
  const uint32_t normal = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  // Floats near 0.5 are spaced as fp16's subnormals are, so the addition does the rounding.
  const uint32_t subnormal = bits_of(float_from(magnitude) + 0.5F) - bits_of(0.5F);
  const uint32_t finite = lesser(magnitude < 0x38800000U ? subnormal : normal, 0x7c00U);
  place =
      static_cast<Fp16>((magnitude > 0x7f800000U ? 0x7e00U : finite) | ((bits_of(value) >> 16) & 0x8000U));
#endif
}

// Within 3e-7 of e^x, relatively. Zero below -87, constant above 88, and NaN for NaN.
VOXFIT_INLINE float exponential(float x) {
#ifdef __CUDA_ARCH__
  return __expf(lesser(x, 88.0F));
#else
  // e^x = 2^n e^r with |r| <= ln(2) / 2. Adding 1.5 * 2^23 leaves n, rounded, in the low bits.
  constexpr float kRounder = 0x1.8p23F;
  const float clamped = lesser(x, 88.0F);
  const float shifted = clamped * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  const float r = (clamped - n * 0x1.62e4p-1F) - n * 0x1.7f7d1cp-20F;  // ln(2) in two parts
  const float series =
      1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720))))));
  const float power = float_from((bits_of(shifted) + 127) << 23);
  return x < -87.0F ? 0.0F : series * power;
#endif
}

VOXFIT_INLINE float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  return __fdividef(1.0F, x);
#else
  return 1 / x;
#endif
}

VOXFIT_INLINE float sigmoid(float x) { return reciprocal(1 + exponential(-x)); }
VOXFIT_INLINE float hyperbolic_tangent(float x) { return 2 * sigmoid(2 * x) - 1; }

// Stands for the logarithm of zero; finite, so that differences of two are not NaN.
constexpr double kImpossible = -1e30;

// log(e^a + e^b). Sums reach thousands, where floats are too far apart; the correction is below 1.
VOXFIT_INLINE double log_add(double a, double b) {
  return greater(a, b) + log1pf(exponential(static_cast<float>(-fabs(a - b))));
}

enum class Activation : uint8_t { kNone, kRelu, kSwish, kTanh, kGelu };

// GELU in its tanh form is x sigmoid(x (kGeluLinear + kGeluCubic x^2)).
constexpr float kGeluLinear = 1.59576912F;  // 2 sqrt(2 / pi)
constexpr float kGeluCubic = kGeluLinear * 0.044715F;

template <Activation kKind>
struct Activate {
  static VOXFIT_INLINE float value(float x) {
    if constexpr (kKind == Activation::kRelu) return greater(x, 0.0F);
    if constexpr (kKind == Activation::kSwish) return x * sigmoid(x);
    if constexpr (kKind == Activation::kTanh) return hyperbolic_tangent(x);
    if constexpr (kKind == Activation::kGelu) return x * sigmoid(x * (kGeluLinear + kGeluCubic * x * x));
    return x;
  }

  // From the value, except for swish and GELU, whose values do not tell their arguments.
  static VOXFIT_INLINE float slope(float kept) {
    if constexpr (kKind == Activation::kRelu) return kept > 0 ? 1.0F : 0.0F;
    if constexpr (kKind == Activation::kSwish) {
      const float gate = sigmoid(kept);
      return gate * (1 + kept * (1 - gate));
    }
    if constexpr (kKind == Activation::kGelu) {
      const float gate = sigmoid(kept * (kGeluLinear + kGeluCubic * kept * kept));
      return gate * (1 + kept * (1 - gate) * (kGeluLinear + 3 * kGeluCubic * kept * kept));
    }
    if constexpr (kKind == Activation::kTanh) return 1 - kept * kept;
    return 1;
  }
};

// Calls `body` with the Activate for `kind`, which must be one of kKinds: the choice is made outside the
// loops.
template <Activation... kKinds, class Body>
VOXFIT_INLINE void with_activation(Activation kind, Body body) {
  (void)((kind == kKinds && (body(Activate<kKinds>{}), true)) || ...);
}

}  // namespace voxfit::kernels
