#include "voxfit/models/own/peaks.h"

#include <algorithm>
#include <cmath>

namespace voxfit {
namespace {

// For what depends on values or on chance, such as masks and dropped layers.
constexpr double kMargin = 1.125;

double through(const std::map<int64_t, double>& points, int64_t at) {
  const auto x = static_cast<double>(at);
  double last_x = 0;
  double last_y = points.begin()->second;
  for (const auto& [own, measured] : points) {
    const auto next_x = static_cast<double>(own);
    const double next_y = std::max(measured, last_y);
    if (x <= next_x) return std::lerp(last_y, next_y, (x - last_x) / (next_x - last_x));
    last_x = next_x;
    last_y = next_y;
  }
  return last_y * x / last_x;
}

}  // namespace

int64_t Peaks::bound(int64_t size, int64_t count) const {
  std::map<int64_t, double> at_count;
  for (const auto& [own_size, by_count] : by_size_) at_count[own_size] = through(by_count, count);
  return std::llround(kMargin * through(at_count, size));
}

}  // namespace voxfit
