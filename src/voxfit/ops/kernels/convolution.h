#pragma once

#include "voxfit/ops/kernels/kernel.h"

namespace voxfit::kernels {

// out = value * sigmoid(gate), where a row of `in` is [value | gate].
template <class T>
struct Glu {
  static constexpr Team kTeam = Team::kColumns;
  const T* in;
  T* out;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const T* value = in + row * 2 * width;
    lanes.each(width,
               [&](int c) { store(out[row * width + c], load(value[c]) * sigmoid(load(value[width + c]))); });
  }
};

template <class T>
struct GluBackward {
  static constexpr Team kTeam = Team::kColumns;
  const T *in, *out_gradient;
  T* in_gradient;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const int64_t first = row * 2 * width;
    lanes.each(width, [&](int c) {
      const float gate = sigmoid(load(in[first + width + c]));
      const float through = load(out_gradient[row * width + c]) * gate;
      store(in_gradient[first + c], through);
      store(in_gradient[first + width + c], through * load(in[first + c]) * (1 - gate));
    });
  }
};

// A 3 x 3 window with stride 2 and one zero of padding, over time and frequency. An input row is
// [bins, channels], so the three bins of one time step are neighbours in memory. A patch is [3, 3, channels].
struct HalvingWindow {
  const RowPlace *in_places, *out_places;
  const int32_t *in_offsets, *out_offsets;
  int bins, out_bins, channels;
  Span tile;  // the output rows whose patches are at hand
};

template <class T>
struct UnfoldPatches {
  static constexpr Team kTeam = Team::kWarp;
  const T* in;
  T* patches;  // [tile rows * out_bins, 9 * channels]
  HalvingWindow window;

  // A row of this kernel is one time step of the window, for one output row.
  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t index) const {
    const RowPlace place = window.out_places[window.tile.begin + index / 3];
    const int64_t start = window.in_offsets[place.sequence];
    const int64_t source = start + 2 * int64_t{place.position} + index % 3 - 1;
    const bool inside = source >= start && source < window.in_offsets[place.sequence + 1];
    const int run = 3 * window.channels;
    const int row_width = window.bins * window.channels;
    for (int bin = 0; bin < window.out_bins; ++bin) {
      T* to = patches + ((index / 3 * window.out_bins + bin) * 3 + index % 3) * run;
      const int first = (2 * bin - 1) * window.channels;
      if (inside && first >= 0 && first + run <= row_width) {
        lanes.each(run, [&](int c) { to[c] = in[source * row_width + first + c]; });
      } else {
        lanes.each(run, [&](int c) {
          to[c] =
              inside && first + c >= 0 && first + c < row_width ? in[source * row_width + first + c] : T{};
        });
      }
    }
  }
};

// Adds the gradient of a tile's patches to the input rows that they cover; a row of this kernel is one of
// those.
template <class T>
struct FoldPatches {
  static constexpr Team kTeam = Team::kWarp;
  const T* patches;
  T* in_gradient;
  int64_t first_row;
  HalvingWindow window;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t index) const {
    const int64_t row = first_row + index;
    const RowPlace place = window.in_places[row];
    const int channels = window.channels;
    // Input step t is tap t + 1 - 2 o of output step o.
    for (int step = place.position / 2; step <= (place.position + 1) / 2; ++step) {
      const int64_t out_row = window.out_offsets[place.sequence] + step;
      if (out_row < window.tile.begin ||
          out_row >= lesser<int64_t>(window.tile.end, window.out_offsets[place.sequence + 1]))
        continue;
      for (int bin = 0; bin < window.out_bins; ++bin) {
        const T* from = patches + (((out_row - window.tile.begin) * window.out_bins + bin) * 3 +
                                   place.position + 1 - 2 * step) *
                                      3 * channels;
        const int skipped = bin == 0 ? channels : 0;
        const int first = (2 * bin - 1) * channels + skipped;
        T* to = in_gradient + row * window.bins * channels + first;
        lanes.each(lesser(3 * channels - skipped, window.bins * channels - first),
                   [&](int c) { store(to[c], load(to[c]) + load(from[skipped + c])); });
        lanes.sync();  // neighbouring windows overlap
      }
    }
  }
};

}  // namespace voxfit::kernels
