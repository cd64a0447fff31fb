#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <vector>

namespace voxfit {

// Calls `work(item)` for each item in [0, count) on up to `threads` threads, the caller's among them. For
// work that waits on files. An exception reaches the caller once all threads have ended.
template <class Work>
void for_each_in_parallel(int64_t count, int threads, const Work& work) {
  std::atomic<int64_t> next = 0;
  const auto drain = [&] {
    for (int64_t item = next++; item < count; item = next++) work(item);
  };
  std::vector<std::future<void>> helpers;
  for (int64_t helper = 1; helper < std::min<int64_t>(threads, count); ++helper) {
    helpers.push_back(std::async(std::launch::async, drain));
  }
  drain();
  for (auto& helper : helpers) helper.get();
}

}  // namespace voxfit
