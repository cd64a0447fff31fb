#include "voxfit/audio/spec_augment.h"

#include <algorithm>

namespace voxfit {
namespace {

struct Mask {
  int64_t first, size;
};

Mask draw_mask(Key key, int64_t largest, int64_t extent) {
  const int64_t size = key.at(0).below(std::min(largest, extent) + 1);
  return {key.at(1).below(extent - size + 1), size};
}

}  // namespace

SpecAugment::SpecAugment(Settings& settings)
    : band_count_(settings.integer("augment.freq_masks", 0, 0, 100)),
      widest_band_(settings.integer("augment.freq_width", 27, 0, 512)),
      run_count_(settings.integer("augment.time_masks", 0, 0, 100)),
      longest_run_(settings.number("augment.time_width", 0.05, 0, 1e6)) {}

void SpecAugment::apply(std::span<float> features, int64_t bins, int64_t stack, Key key, float fill) const {
  const int64_t width = bins * stack;
  const int64_t frames = std::ssize(features) / width;
  for (int64_t count = 0; count < band_count_; ++count) {
    const Mask band = draw_mask(key.named("band").at(count), widest_band_, bins);
    for (int64_t window = 0; window < frames * stack; ++window) {
      std::ranges::fill(features.subspan(window * bins + band.first, band.size), fill);
    }
  }
  const auto longest_run =
      static_cast<int64_t>(longest_run_ > 1 ? longest_run_ : longest_run_ * static_cast<double>(frames));
  for (int64_t count = 0; count < run_count_; ++count) {
    const Mask run = draw_mask(key.named("run").at(count), longest_run, frames);
    std::ranges::fill(features.subspan(run.first * width, run.size * width), fill);
  }
}

}  // namespace voxfit
