#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <mutex>

#include "voxfit/base/error.h"

namespace voxfit {

// An allocation was refused. The step that asked can be redone in less memory.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

// Host memory whose resident size has a hard limit.
//
// Freed pages stay resident, so a steady run takes no page faults, until keeping them would pass the limit;
// then they go back to the system. Holes therefore cost address space and a few faults, but never memory:
// any allocations whose page-rounded sizes sum to the limit succeed, in whatever order they come.
class Arena {
 public:
  Arena();
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  static int64_t rounded(int64_t bytes);

  void* allocate(int64_t bytes);
  void free(void* block);

  void set_limit(int64_t bytes);
  // Lets live blocks pass that limit, or holds them below it. Free pages are kept only under both.
  void refuse_above(int64_t bytes);
  void return_free_pages();

  bool holds(const void* block) const { return block >= base_ && block < base_ + capacity_; }
  int64_t held_bytes() const;  // live, or free and perhaps resident
  int64_t live_bytes() const;
  int64_t take_peak_bytes();  // the most that was live since the last call

 private:
  // Disjoint [begin, end) byte ranges; neighbours are joined.
  struct Ranges {
    std::map<int64_t, int64_t> ends;
    int64_t total = 0;

    void insert(int64_t begin, int64_t end);
    void erase(int64_t begin, int64_t end);
  };

  void return_pages_above(int64_t limit);

  mutable std::mutex mutex_;
  std::byte* base_ = nullptr;
  int64_t capacity_ = 0;
  int64_t limit_ = std::numeric_limits<int64_t>::max();
  int64_t most_live_ = limit_;
  int64_t peak_ = 0;
  std::map<int64_t, int64_t> block_ends_;
  Ranges free_;
  Ranges warm_;  // the part of free_ that may be resident
};

// The one that all tensors on the host come from.
Arena& host_arena();

}  // namespace voxfit
