#pragma once

#include "voxfit/ops/kernels/kernel.h"

namespace voxfit::kernels {

template <class Body>
VOXFIT_INLINE void with_layer_activation(Activation kind, Body body) {
  with_activation<Activation::kNone, Activation::kRelu, Activation::kSwish, Activation::kGelu>(kind, body);
}

// product += bias; out = mask * activation(product). The two may be one buffer.
template <class T>
struct BiasActivation {
  static constexpr Team kTeam = Team::kColumns;
  T *product, *out;
  const float* bias;
  int width;
  Activation activation;
  DropoutMask mask;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    with_layer_activation(activation, [&](auto activate) {
      with_mask(mask, [&](auto factor) {
        lanes.each(width, [&](int c) {
          const float sum = load(product[row * width + c]) + bias[c];
          store(product[row * width + c], sum);
          store(out[row * width + c], factor(row, c) * activate.value(sum));
        });
      });
    });
  }
};

// product = residual + scale * mask * (product + bias)
struct BiasResidual {
  static constexpr Team kTeam = Team::kColumns;
  float* product;
  const float *residual, *bias;
  int width;
  float scale;
  DropoutMask mask;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    with_mask(mask, [&](auto factor) {
      lanes.each(width, [&](int c) {
        const int64_t at = row * width + c;
        product[at] = residual[at] + scale * factor(row, c) * (product[at] + bias[c]);
      });
    });
  }
};

// The gradient of the product under either kernel above, and its column sums, which are the bias's gradient.
template <class Out, class T>
struct ProductGradient {
  static constexpr Team kTeam = Team::kColumns;
  const Out* out_gradient;
  const Out* kept;  // what Activate::slope takes
  T* product_gradient;
  float* bias_partials;
  int64_t rows;
  int width;
  float scale;
  Activation activation;
  DropoutMask mask;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t chunk) const {
    with_layer_activation(activation, [&](auto activate) {
      with_mask(mask, [&](auto factor) {
        set_to_column_sums(
            lanes, chunk_rows(chunk, rows), width, bias_partials + chunk * width, [&](int64_t r, int c) {
              const int64_t at = r * width + c;
              const float gradient =
                  scale * factor(r, c) * load(out_gradient[at]) * activate.slope(load(kept[at]));
              store(product_gradient[at], gradient);
              return gradient;
            });
      });
    });
  }
};

}  // namespace voxfit::kernels
