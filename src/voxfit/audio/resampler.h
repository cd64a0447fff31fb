#pragma once

#include <soxr.h>

#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace voxfit {

// Changes the rate of one clip as it streams through, and hands the result to `sink` in blocks.
class Resampler {
 public:
  using Sink = std::function<void(std::span<const float>)>;

  // Equal rates pass the samples on untouched.
  Resampler(double from_rate, double to_rate, Sink sink);

  // An empty block ends the clip and flushes the filter.
  void push(std::span<const float> samples);

 private:
  Sink sink_;
  std::unique_ptr<soxr, decltype(&soxr_delete)> filter_{nullptr, &soxr_delete};
  std::vector<float> block_;
};

}  // namespace voxfit
