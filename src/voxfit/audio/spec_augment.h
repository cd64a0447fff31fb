#pragma once

#include <cstdint>
#include <span>

#include "voxfit/base/random.h"
#include "voxfit/base/settings.h"

namespace voxfit {

// SpecAugment's masks (Park et al., 2019): bands of bins and runs of frames, each with a width drawn evenly
// from zero to the largest, and a place drawn evenly from those where it fits.
class SpecAugment {
 public:
  explicit SpecAugment(Settings& settings);

  // Writes `fill` into the masked parts of `features` [frames, stack, bins].
  void apply(std::span<float> features, int64_t bins, int64_t stack, Key key, float fill) const;

 private:
  int64_t band_count_, widest_band_, run_count_;
  double longest_run_;  // frames or, up to 1, a share of them
};

}  // namespace voxfit
