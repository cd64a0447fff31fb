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

  // Writes `fill` into the masked parts of `features` [frames, width].
  void apply(std::span<float> features, int64_t width, Key key, float fill) const;

 private:
  int64_t band_count_, widest_band_, run_count_;
  double longest_run_share_;
};

}  // namespace voxfit
