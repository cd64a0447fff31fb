#pragma once

#include "voxfit/ops/kernels/kernel.h"

namespace voxfit::kernels {

struct RowMoments {
  float mean;
  float inverse_deviation;

  VOXFIT_INLINE float normalized(float value) const { return (value - mean) * inverse_deviation; }
};

template <class T>
struct LayerNorm {
  static constexpr Team kTeam = Team::kWarp;
  const float *in, *gain, *bias;
  T* out;
  RowMoments* moments;
  int width;
  float epsilon;
  Activation activation;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const float* x = in + row * width;
    const float share = 1.0F / static_cast<float>(width);
    const float mean = share * lanes.sum(width, [&](int c) { return x[c]; });
    const float variance = share * lanes.sum(width, [&](int c) { return (x[c] - mean) * (x[c] - mean); });
    const RowMoments found{mean, 1 / sqrtf(variance + epsilon)};
    lanes.once([&] { moments[row] = found; });
    with_activation<Activation::kNone, Activation::kSwish>(activation, [&](auto activate) {
      lanes.each(width, [&](int c) {
        store(out[row * width + c], activate.value(found.normalized(x[c]) * gain[c] + bias[c]));
      });
    });
  }
};

// With n the normalised input and g = gain * (gradient before the activation):
//   in_gradient (+)= inverse_deviation * (g - mean(g) - n * mean(g * n))
// `out_gradient` is left holding the gradient before the activation, for LayerNormParameterGradient.
template <class T>
struct LayerNormBackward {
  static constexpr Team kTeam = Team::kWarp;
  const float *in, *gain, *bias;
  const RowMoments* moments;
  T* out_gradient;
  float* in_gradient;
  int width;
  Activation activation;
  bool accumulate;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const RowMoments found = moments[row];
    T* incoming = out_gradient + row * width;
    float* outgoing = in_gradient + row * width;
    const auto normalized = [&](int c) { return found.normalized(in[row * width + c]); };
    if (activation == Activation::kSwish) {
      lanes.each(width, [&](int c) {
        store(incoming[c],
              load(incoming[c]) * Activate<Activation::kSwish>::slope(normalized(c) * gain[c] + bias[c]));
      });
    }
    const auto scaled = [&](int c) { return load(incoming[c]) * gain[c]; };
    const float share = 1.0F / static_cast<float>(width);
    const float mean = share * lanes.sum(width, scaled);
    const float along = share * lanes.sum(width, [&](int c) { return scaled(c) * normalized(c); });
    const auto gradient = [&](int c) {
      return found.inverse_deviation * (scaled(c) - mean - normalized(c) * along);
    };
    if (accumulate) {
      lanes.each(width, [&](int c) { outgoing[c] += gradient(c); });
    } else {
      lanes.each(width, [&](int c) { outgoing[c] = gradient(c); });
    }
  }
};

template <class T>
struct LayerNormParameterGradient {
  static constexpr Team kTeam = Team::kColumns;
  const float* in;
  const RowMoments* moments;
  const T* out_gradient;
  float *gain_partials, *bias_partials;
  int64_t rows;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t chunk) const {
    const auto gradient = [&](int64_t r, int c) { return load(out_gradient[r * width + c]); };
    set_to_column_sums(lanes, chunk_rows(chunk, rows), width, bias_partials + chunk * width, gradient);
    set_to_column_sums(
        lanes, chunk_rows(chunk, rows), width, gain_partials + chunk * width,
        [&](int64_t r, int c) { return gradient(r, c) * moments[r].normalized(in[r * width + c]); });
  }
};

}  // namespace voxfit::kernels
