#pragma once

#include "voxfit/ops/kernels/softmax.h"

namespace voxfit::kernels {

struct UnitRows {
  static constexpr Team kTeam = Team::kWarp;
  static constexpr float kShortest = 1e-12F;
  const float* x;
  float *units, *inverse_lengths;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const float* own = x + row * width;
    const float inverse =
        1 / greater(sqrtf(lanes.sum(width, [&](int c) { return own[c] * own[c]; })), kShortest);
    lanes.each(width, [&](int c) { units[row * width + c] = inverse * own[c]; });
    lanes.once([&] { inverse_lengths[row] = inverse; });
  }
};

// x_gradient += (g - u (g . u)) / length, for the gradient g of the unit row u.
struct UnitRowsBackward {
  static constexpr Team kTeam = Team::kWarp;
  const float *units, *inverse_lengths, *gradient;
  float* x_gradient;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const float* unit = units + row * width;
    const float* incoming = gradient + row * width;
    const float along = lanes.sum(width, [&](int c) { return incoming[c] * unit[c]; });
    lanes.each(width, [&](int c) {
      x_gradient[row * width + c] += inverse_lengths[row] * (incoming[c] - along * unit[c]);
    });
  }
};

// The cosines of each example with some of the classes.
struct CosineTile {
  float* cosines;  // [examples, count]
  const int32_t* labels;
  int64_t first_class;
  int count;
  float scale, margin_cosine, margin_sine;

  // Widens the angle t to the row's own class, if it is in the tile: cos(t + m), or past pi, where that would
  // rise again, cos t - (1 - cos m). Returns its column, or -1; `slope` gets the derivative.
  template <class Lanes>
  VOXFIT_INLINE int apply_margin(Lanes lanes, int64_t row, float& slope) const {
    const int64_t column = labels[row] - first_class;
    if (column < 0 || column >= count) return -1;
    float& place = cosines[row * count + column];
    const float cosine = place;
    // The floor is the rounding error of 1 - cos^2; it keeps the slope finite at a cosine of 1.
    const float sine = sqrtf(greater(1 - cosine * cosine, 0x1p-23F));
    const bool within = cosine > -margin_cosine;
    slope = within ? margin_cosine + margin_sine * cosine / sine : 1.0F;
    lanes.sync();
    lanes.once(
        [&] { place = within ? cosine * margin_cosine - sine * margin_sine : cosine - (1 - margin_cosine); });
    lanes.sync();
    return static_cast<int>(column);
  }
};

// Adds a tile to each example's log-sum, and takes its own logit from its loss; the last tile adds the
// log-sum.
struct MarginScore {
  static constexpr Team kTeam = Team::kWarp;
  CosineTile tile;
  float *log_sums, *losses;
  bool last;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    float slope = 0;
    const int label = tile.apply_margin(lanes, row, slope);
    const auto logit = [&](int c) { return tile.scale * tile.cosines[row * tile.count + c]; };
    const float part = log_sum_exp(lanes, tile.count, logit);
    lanes.once([&] {
      log_sums[row] = tile.first_class == 0 ? part : static_cast<float>(log_add(log_sums[row], part));
      if (label >= 0) losses[row] -= logit(label);
      if (last) losses[row] += log_sums[row];
    });
  }
};

// Replaces the cosines by their gradients.
struct MarginGradient {
  static constexpr Team kTeam = Team::kWarp;
  CosineTile tile;
  const float *log_sums, *weights;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    float slope = 0;
    const int label = tile.apply_margin(lanes, row, slope);
    float* own = tile.cosines + row * tile.count;
    lanes.each(tile.count, [&](int c) {
      const float probability = exponential(tile.scale * own[c] - log_sums[row]);
      own[c] = weights[row] * tile.scale * (c == label ? slope * (probability - 1) : probability);
    });
  }
};

}  // namespace voxfit::kernels
