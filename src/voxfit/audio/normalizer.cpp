#include "voxfit/audio/normalizer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace voxfit {
namespace {

// Keeps silence, and a bin that never changes, at zero.
constexpr double kLeastDeviation = 1e-5;

// For each bin, the mean over frames of term(value, bin); unless `per_bin`, the mean of those in every place.
template <class Term>
std::vector<double> average(std::span<const float> features, int64_t width, bool per_bin, const Term& term) {
  std::vector<double> sums(width);
  for (int64_t start = 0; start < std::ssize(features); start += width) {
#pragma omp simd
    for (int64_t bin = 0; bin < width; ++bin) sums[bin] += term(features[start + bin], bin);
  }
  if (!per_bin) std::ranges::fill(sums, std::reduce(sums.begin(), sums.end()) / static_cast<double>(width));
  const int64_t frames = std::ssize(features) / width;
  for (double& sum : sums) sum /= static_cast<double>(frames);
  return sums;
}

}  // namespace

Normalizer::Normalizer(Settings& settings) {
  const std::string kind =
      settings.choice("features.normalize", {"bins", "mean", "scalar", "centre", "none"});
  enabled_ = kind != "none";
  mean_per_bin_ = kind != "none" && kind != "scalar";
  scaled_ = kind != "centre";
  deviation_per_bin_ = kind == "bins";
}

float Normalizer::apply(std::span<float> features, int64_t width) const {
  const auto means = average(features, width, mean_per_bin_, [](double value, int64_t) { return value; });
  if (!enabled_) return static_cast<float>(means.front());
  auto scales = average(features, width, deviation_per_bin_, [&](double value, int64_t bin) {
    return (value - means[bin]) * (value - means[bin]);
  });
  for (double& scale : scales) scale = scaled_ ? 1 / std::max(std::sqrt(scale), kLeastDeviation) : 1;
  for (int64_t start = 0; start < std::ssize(features); start += width) {
#pragma omp simd
    for (int64_t bin = 0; bin < width; ++bin) {
      features[start + bin] = static_cast<float>((features[start + bin] - means[bin]) * scales[bin]);
    }
  }
  return 0;
}

}  // namespace voxfit
