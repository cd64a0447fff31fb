#include "voxfit/memory/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "voxfit/base/portable.h"
#include "voxfit/base/units.h"

namespace voxfit {

void Arena::Ranges::insert(int64_t begin, int64_t end) {
  total += end - begin;
  auto next = ends.lower_bound(begin);
  if (next != ends.end() && next->first == end) {
    end = next->second;
    next = ends.erase(next);
  }
  if (next != ends.begin() && std::prev(next)->second == begin) {
    std::prev(next)->second = end;
  } else {
    ends.emplace_hint(next, begin, end);
  }
}

void Arena::Ranges::erase(int64_t begin, int64_t end) {
  auto range = ends.upper_bound(begin);
  if (range != ends.begin() && std::prev(range)->second > begin) --range;
  while (range != ends.end() && range->first < end) {
    const auto [first, last] = *range;
    range = ends.erase(range);
    total -= std::min(last, end) - std::max(first, begin);
    if (first < begin) ends.emplace(first, begin);
    if (last > end) ends.emplace(end, last);
  }
}

Arena::Arena() {
  // Address space is free, and holes need more of it than there is memory.
  capacity_ = 4 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (;; capacity_ = rounded(capacity_ / 2)) {
    void* mapped =
        mmap(nullptr, capacity_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped != MAP_FAILED) {
      base_ = static_cast<std::byte*>(mapped);
      break;
    }
    if (capacity_ < 64 * kMiB)
      throw Error("The system grants no address space for tensors; see `ulimit -v`.");
  }
  // A huge page would make its untouched and returned parts resident too.
  madvise(base_, capacity_, MADV_NOHUGEPAGE);
  free_.insert(0, capacity_);
}

Arena::~Arena() { munmap(base_, capacity_); }

int64_t Arena::rounded(int64_t bytes) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  return round_up(std::max<int64_t>(bytes, 1), page);
}

void* Arena::allocate(int64_t bytes) {
  bytes = rounded(bytes);
  const std::scoped_lock lock(mutex_);
  const int64_t live = capacity_ - free_.total;
  // The lowest hole that fits keeps the blocks together, on pages that are already resident.
  const auto hole = std::ranges::find_if(
      free_.ends, [&](const auto& range) { return range.second - range.first >= bytes; });
  if (bytes > most_live_ - live || hole == free_.ends.end()) {
    throw OutOfMemory("no room for ", format_bytes(bytes), " beside ", format_bytes(live), " of tensors");
  }
  const int64_t begin = hole->first;
  block_ends_.emplace(begin, begin + bytes);
  free_.erase(begin, begin + bytes);
  warm_.erase(begin, begin + bytes);
  peak_ = std::max(peak_, live + bytes);
  return_pages_above(std::min(limit_, most_live_));
  return base_ + begin;
}

void Arena::free(void* block) {
  const std::scoped_lock lock(mutex_);
  const auto range = block_ends_.extract(static_cast<std::byte*>(block) - base_);
  free_.insert(range.key(), range.mapped());
  warm_.insert(range.key(), range.mapped());
}

void Arena::return_pages_above(int64_t limit) {
  while (warm_.total > 0) {
    const int64_t excess = capacity_ - free_.total + warm_.total - limit;
    if (excess <= 0) return;
    const auto [first, end] = *warm_.ends.rbegin();
    const int64_t begin = std::max(first, end - rounded(excess));
    madvise(base_ + begin, end - begin, MADV_DONTNEED);
    warm_.erase(begin, end);
  }
}

void Arena::set_limit(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = most_live_ = bytes;
  return_pages_above(bytes);
}

void Arena::refuse_above(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  most_live_ = bytes;
  return_pages_above(bytes);
}

void Arena::return_free_pages() {
  const std::scoped_lock lock(mutex_);
  return_pages_above(0);
}

int64_t Arena::held_bytes() const {
  const std::scoped_lock lock(mutex_);
  return capacity_ - free_.total + warm_.total;
}

int64_t Arena::live_bytes() const {
  const std::scoped_lock lock(mutex_);
  return capacity_ - free_.total;
}

int64_t Arena::take_peak_bytes() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(peak_, capacity_ - free_.total);
}

// Never destroyed: a host program may hold a tensor until after static destructors have run.
Arena& host_arena() {
  static auto* const instance = new Arena();
  return *instance;
}

}  // namespace voxfit
