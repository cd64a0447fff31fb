#pragma once

#include <cstdint>
#include <span>

#include "voxfit/base/settings.h"

namespace voxfit {

// Centres and scales one utterance's features by its own statistics, as `features.normalize` says.
class Normalizer {
 public:
  explicit Normalizer(Settings& settings);

  // `features` is [frames, width], with at least one frame. Returns the mean of the result.
  float apply(std::span<float> features, int64_t width) const;

 private:
  bool enabled_, scaled_, mean_per_bin_, deviation_per_bin_;
};

}  // namespace voxfit
