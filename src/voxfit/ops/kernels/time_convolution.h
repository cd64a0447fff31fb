#pragma once

#include "voxfit/ops/kernels/kernel.h"

namespace voxfit::kernels {

// out[t] = bias + the sum over taps k of weight[k] * in[t + direction * (k - past)], within t's sequence.
// Without a bias, in[t] takes its place if `plus_input`. With direction -1 and no bias, it is its own
// backward pass.
template <class T>
struct DepthwiseConvolution {
  static constexpr Team kTeam = Team::kColumns;
  const T* in;
  const float* weight;  // [taps, width]
  const float* bias;
  const RowPlace* places;
  float* out;
  int64_t in_stride;
  int width, taps, past, direction;
  bool plus_input;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const int before = places[row].position;
    const int after = places[row].length - 1 - before;
    const int first = greater(0, past - (direction > 0 ? before : after));
    const int end = lesser(taps, past + 1 + (direction > 0 ? after : before));
    float* sums = out + row * width;
    if (bias) {
      lanes.each(width, [&](int c) { sums[c] = bias[c]; });
    } else if (plus_input) {
      lanes.each(width, [&](int c) { sums[c] = load(in[row * in_stride + c]); });
    } else {
      lanes.each(width, [&](int c) { sums[c] = 0; });
    }
    lanes.add_columns(first, end, width, sums, [&](int64_t tap, int c) {
      return weight[tap * width + c] * load(in[(row + direction * (tap - past)) * in_stride + c]);
    });
  }
};

// A row of this kernel is one tap over one chunk of rows.
template <class T>
struct DepthwiseWeightGradient {
  static constexpr Team kTeam = Team::kColumns;
  static constexpr int64_t kRows = 128;
  const T* in;
  const float* out_gradient;
  const RowPlace* places;
  float* partials;  // [chunks, taps, width]
  int64_t rows, in_stride;
  int width, taps, past;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t index) const {
    const int shift = static_cast<int>(index % taps) - past;
    const Span chunk = chunk_rows(index / taps, rows, kRows);
    float* sums = partials + index * width;
    lanes.each(width, [&](int c) { sums[c] = 0; });
    for (int64_t row = chunk.begin; row < chunk.end;) {
      const int64_t start = row - places[row].position;
      const int64_t end = start + places[row].length;
      lanes.add_columns(greater(row, start - shift), lesser(lesser(end, end - shift), chunk.end), width, sums,
                        [&](int64_t r, int c) {
                          return out_gradient[r * width + c] * load(in[(r + shift) * in_stride + c]);
                        });
      row = end;
    }
  }
};

// out = residual + first * second * values, where the residual may be absent.
struct DropTwice {
  static constexpr Team kTeam = Team::kColumns;
  const float *values, *residual;
  float* out;
  int width;
  DropoutMask first, second;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const int64_t start = row * width;
    with_mask(first, [&](auto one) {
      with_mask(second, [&](auto other) {
        lanes.each(width, [&](int c) { out[start + c] = one(row, c) * other(row, c) * values[start + c]; });
      });
    });
    if (residual) lanes.each(width, [&](int c) { out[start + c] += residual[start + c]; });
  }
};

// Tap k of position t reads position t + dilation * (k - past). Beyond a sequence's ends lie zeros or, with
// `reflect`, its mirror image, for which it must be longer than the taps reach.
struct Taps {
  int count = 1, past = 0, dilation = 1;
  bool reflect = false;

  VOXFIT_INLINE int shift(int tap) const { return dilation * (tap - past); }
};

template <class T>
struct UnfoldTaps {
  static constexpr Team kTeam = Team::kColumns;
  const T* in;
  T* patches;  // [rows, taps, width]
  const RowPlace* places;
  int width;
  Taps taps;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const int position = places[row].position;
    const int last = places[row].length - 1;
    for (int tap = 0; tap < taps.count; ++tap) {
      int source = position + taps.shift(tap);
      if (taps.reflect) source = source < 0 ? -source : lesser(source, 2 * last - source);
      T* to = patches + (row * taps.count + tap) * width;
      if (source < 0 || source > last) {
        lanes.each(width, [&](int c) { to[c] = T{}; });
      } else {
        lanes.each(width, [&](int c) { to[c] = in[(row + source - position) * width + c]; });
      }
    }
  }
};

// Sums, for each input row, the gradients of the patches' cells that were read from it.
template <class T>
struct FoldTaps {
  static constexpr Team kTeam = Team::kColumns;
  const T* patches;
  float* in_gradient;
  const RowPlace* places;
  int width;
  Taps taps;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const int position = places[row].position;
    const int last = places[row].length - 1;
    float* sums = in_gradient + row * width;
    lanes.each(width, [&](int c) { sums[c] = 0; });
    const auto add_readers_of = [&](int image) {
      for (int tap = 0; tap < taps.count; ++tap) {
        const int reader = image - taps.shift(tap);
        if (reader < 0 || reader > last) continue;
        const T* from = patches + ((row + reader - position) * taps.count + tap) * width;
        lanes.each(width, [&](int c) { sums[c] += load(from[c]); });
      }
    };
    add_readers_of(position);
    if (taps.reflect && position > 0) add_readers_of(-position);
    if (taps.reflect && position < last) add_readers_of(2 * last - position);
  }
};

}  // namespace voxfit::kernels
