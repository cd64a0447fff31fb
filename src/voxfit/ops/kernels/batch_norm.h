#pragma once

#include "voxfit/ops/kernels/basic.h"

namespace voxfit::kernels {

// partials[chunk] = [each column's mean | its sum of squared distances from that]
template <class T>
struct ChunkMoments {
  static constexpr Team kTeam = Team::kColumns;
  const T* x;
  float* partials;
  int64_t rows;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t chunk) const {
    const Span own = chunk_rows(chunk, rows);
    const float share = 1 / static_cast<float>(own.end - own.begin);
    float* mean = partials + chunk * 2 * width;
    set_to_column_sums(lanes, own, width, mean,
                       [&](int64_t r, int c) { return share * load(x[r * width + c]); });
    set_to_column_sums(lanes, own, width, mean + width, [&](int64_t r, int c) {
      const float distance = load(x[r * width + c]) - mean[c];
      return distance * distance;
    });
  }
};

// Joins the chunks' moments, if there are any, into `mean` and `variance`, and then inverts the deviation. A
// row of this kernel is kFlatRow columns.
struct JoinMoments {
  static constexpr Team kTeam = Team::kColumns;
  const float* partials;
  float *mean, *variance, *inverse_deviation;
  int64_t rows;
  int width;
  float epsilon;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t index) const {
    const int64_t first = index * kFlatRow;
    const int count = flat_row_width(index, width);
    if (partials) {
      const Span chunks{0, ceil_div(rows, kChunkRows)};
      const float share = 1 / static_cast<float>(rows);
      const auto size = [&](int64_t chunk) {
        return static_cast<float>(lesser(kChunkRows, rows - chunk * kChunkRows));
      };
      const auto own_mean = [&](int64_t chunk, int c) { return partials[chunk * 2 * width + first + c]; };
      set_to_column_sums(lanes, chunks, count, mean + first,
                         [&](int64_t chunk, int c) { return share * size(chunk) * own_mean(chunk, c); });
      set_to_column_sums(lanes, chunks, count, variance + first, [&](int64_t chunk, int c) {
        const float distance = own_mean(chunk, c) - mean[first + c];
        return share * (partials[(2 * chunk + 1) * width + first + c] + size(chunk) * distance * distance);
      });
    }
    lanes.each(count,
               [&](int c) { inverse_deviation[first + c] = 1 / sqrtf(variance[first + c] + epsilon); });
  }
};

template <class T>
struct NormalizedColumns {
  const T* x;
  const float *mean, *inverse_deviation, *gain;
  int width;

  VOXFIT_INLINE float operator()(int64_t row, int c) const {
    return (load(x[row * width + c]) - mean[c]) * inverse_deviation[c];
  }
};

template <class T>
struct BatchNormForward {
  static constexpr Team kTeam = Team::kColumns;
  NormalizedColumns<T> in;
  const float* bias;
  T* out;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    lanes.each(in.width, [&](int c) { store(out[row * in.width + c], in(row, c) * in.gain[c] + bias[c]); });
  }
};

// partials[chunk] = [the sum of the gradient g | the sum of g n], with n the normalised input.
template <class T>
struct BatchNormSums {
  static constexpr Team kTeam = Team::kColumns;
  NormalizedColumns<T> in;
  const T* gradient;
  float* partials;
  int64_t rows;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t chunk) const {
    const auto incoming = [&](int64_t r, int c) { return load(gradient[r * in.width + c]); };
    float* sums = partials + chunk * 2 * in.width;
    set_to_column_sums(lanes, chunk_rows(chunk, rows), in.width, sums, incoming);
    set_to_column_sums(lanes, chunk_rows(chunk, rows), in.width, sums + in.width,
                       [&](int64_t r, int c) { return incoming(r, c) * in(r, c); });
  }
};

// In place: g = gain * inverse_deviation * (g - share * (sum(g) + n * sum(g n))). The share is 1 / rows, or
// zero if the statistics are not the rows' own.
//
// A column that is constant, as all are in a group of silence, passes nothing back. Its true slope is 1 /
// sqrt(epsilon), which thirty layers would multiply to infinity.
template <class T>
struct BatchNormBackward {
  static constexpr Team kTeam = Team::kColumns;
  NormalizedColumns<T> in;
  T* gradient;
  const float *sums, *variance;
  float share;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    T* own = gradient + row * in.width;
    lanes.each(in.width, [&](int c) {
      constexpr float kRounding = 1e-10F;
      const float varies =
          variance[c] > (share > 0 ? kRounding * in.mean[c] * in.mean[c] : -1.0F) ? 1.0F : 0.0F;
      store(own[c], varies * in.gain[c] * in.inverse_deviation[c] *
                        (load(own[c]) - share * (sums[c] + in(row, c) * sums[in.width + c])));
    });
  }
};

}  // namespace voxfit::kernels
