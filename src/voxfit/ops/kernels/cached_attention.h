#pragma once

#include "voxfit/ops/kernels/softmax.h"

namespace voxfit::kernels {

// A row of this kernel is one head of one sequence.
template <class T>
struct AttendToCache {
  static constexpr Team kTeam = Team::kWarp;
  const T* projected;  // [sequences, 3, heads, width]
  const T* cache;      // [sequences, capacity, 2, heads, width]
  const int32_t* lengths;
  float* weights;  // scratch [sequences, heads, capacity]
  float* out;      // [sequences, heads, width]
  int64_t capacity;
  int heads, width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const int64_t sequence = row / heads;
    const int64_t part = int64_t{heads} * width;
    const T* query = projected + sequence * 3 * part + row % heads * width;
    const T* keys = cache + sequence * capacity * 2 * part + row % heads * width;
    float* own = weights + row * capacity;
    const int length = lengths[sequence];
    const float scale = 1 / sqrtf(static_cast<float>(width));
    for (int64_t k = 0; k < length; ++k) {
      const float score =
          lanes.sum(width, [&](int c) { return load(query[c]) * load(keys[k * 2 * part + c]); });
      lanes.once([&] { own[k] = scale * score; });
    }
    lanes.sync();
    const float norm = log_sum_exp(lanes, length, [&](int k) { return own[k]; });
    lanes.each(length, [&](int k) { own[k] = exponential(own[k] - norm); });
    lanes.sync();
    set_to_column_sums(lanes, {0, length}, width, out + row * width,
                       [&](int64_t k, int c) { return own[k] * load(keys[(2 * k + 1) * part + c]); });
  }
};

}  // namespace voxfit::kernels
