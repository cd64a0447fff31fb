#pragma once

#include <cstdint>
#include <map>

namespace voxfit {

// Bounds the memory of a micro-batch from a few that were measured, each of equal examples.
//
// A peak is the largest of sums a + b * count, with a and b not negative. So it is convex in the count and
// grows at most in proportion: a straight line between two measurements lies above it, and so does one from
// the origin through the last. The same is taken to hold for the size, as it does for attention's square, up
// to the largest that was measured.
class Peaks {
 public:
  void add(int64_t size, int64_t count, int64_t bytes) { by_size_[size][count] = static_cast<double>(bytes); }

  // For `count` examples of which the largest has this size. It never falls as either grows.
  int64_t bound(int64_t size, int64_t count) const;

 private:
  std::map<int64_t, std::map<int64_t, double>> by_size_;
};

}  // namespace voxfit
