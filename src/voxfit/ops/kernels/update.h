#pragma once

#include <type_traits>

#include "voxfit/ops/kernels/basic.h"

namespace voxfit::kernels {

// partials[row] = the sum of the squares of `span` values, each first multiplied by `scale`.
struct SumSquares {
  static constexpr Team kTeam = Team::kWarp;
  const float* values;
  float* partials;
  int64_t count, span;
  float scale;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const float* own = values + row * span;
    const float sum = lanes.sum(static_cast<int>(lesser(span, count - row * span)),
                                [&](int c) { return (scale * own[c]) * (scale * own[c]); });
    lanes.once([&] { partials[row] = sum; });
  }
};

struct AdamCoefficients {
  float gradient_scale;  // undoes the loss scale, and clips
  float beta1, beta2, epsilon;
  float step_size;          // rate / (1 - beta1^step)
  float second_correction;  // 1 / sqrt(1 - beta2^step)
  float penalty;            // Adam: added to the gradient, times the weight
  float shrink;             // AdamW: rate * decay, taken from the weight
};

// One pass over the flat buffers: updates the moments and weights, rounds the weights for the products, and
// clears the gradient.
template <class T>
struct AdamUpdate {
  static constexpr Team kTeam = Team::kColumns;
  float *weights, *gradients, *first_moments, *second_moments;
  T* operands;
  const uint8_t* row_decays;
  AdamCoefficients with;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const float penalty = row_decays[row] != 0 ? with.penalty : 0.0F;
    const float kept = row_decays[row] != 0 ? 1 - with.shrink : 1.0F;
    lanes.each(kFlatRow, [&](int c) {
      const int64_t at = row * kFlatRow + c;
      const float gradient = gradients[at] * with.gradient_scale + penalty * weights[at];
      const float first = with.beta1 * first_moments[at] + (1 - with.beta1) * gradient;
      const float second = with.beta2 * second_moments[at] + (1 - with.beta2) * gradient * gradient;
      const float weight = kept * weights[at] -
                           with.step_size * first / (sqrtf(second) * with.second_correction + with.epsilon);
      first_moments[at] = first;
      second_moments[at] = second;
      weights[at] = weight;
      gradients[at] = 0;
      if constexpr (!std::is_same_v<T, float>) store(operands[at], weight);
    });
  }
};

struct MomentumCoefficients {
  float gradient_scale;  // undoes the loss scale, and clips
  float rate, momentum;
  float penalty;  // added to the gradient, times the weight
};

// Likewise for SGD with Nesterov's momentum, as in torch.optim.SGD.
template <class T>
struct MomentumUpdate {
  static constexpr Team kTeam = Team::kColumns;
  float *weights, *gradients, *velocities;
  T* operands;
  MomentumCoefficients with;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    lanes.each(kFlatRow, [&](int c) {
      const int64_t at = row * kFlatRow + c;
      const float gradient = gradients[at] * with.gradient_scale + with.penalty * weights[at];
      velocities[at] = with.momentum * velocities[at] + gradient;
      weights[at] -= with.rate * (gradient + with.momentum * velocities[at]);
      gradients[at] = 0;
      if constexpr (!std::is_same_v<T, float>) store(operands[at], weights[at]);
    });
  }
};

}  // namespace voxfit::kernels
