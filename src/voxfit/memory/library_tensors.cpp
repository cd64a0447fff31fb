#include "voxfit/memory/library_tensors.h"

#include <c10/core/CPUAllocator.h>

#include <atomic>

#include "voxfit/base/units.h"
#include "voxfit/memory/card.h"
#include "voxfit/memory/host.h"

namespace voxfit {
namespace {

// For what a micro-batch adds to the process beside its tensors, such as decoded audio and generated kernels.
constexpr int64_t kHeadroomBytes = 48 * kMiB;

// A smaller tensor would waste most of the arena's page.
constexpr size_t kLeastBytes = 4 * kKiB;

// Such a tensor's own structs, and its share of the views and of autograd's nodes around it.
constexpr int64_t kBytesAroundATensor = 768;
constexpr int64_t kSmallTensorsBetweenLooks = 2048;

std::atomic<bool> diverting = false;
std::atomic<int64_t> process_budget = 0, small_count = 0, small_total = 0;
c10::Allocator* former = nullptr;

// Gives the arena what the rest of the process leaves, and returns that.
int64_t share_the_budget() {
  Arena& arena = host_arena();
  // Pages that a tensor never wrote count as held, but are not resident. Once returned, they hide nothing.
  if (resident_bytes() + kHeadroomBytes > process_budget) arena.return_free_pages();
  const int64_t left = process_budget - (resident_bytes() - arena.held_bytes()) - kHeadroomBytes;
  arena.refuse_above(left);
  return left;
}

void count_small_tensor(int64_t bytes) {
  small_total += bytes + kBytesAroundATensor;
  if (++small_count % kSmallTensorsBetweenLooks == 0 && share_the_budget() < host_arena().live_bytes())
    throw OutOfMemory("no room for more small tensors");
}

void free_block(void* block) {
  if (host_arena().holds(block)) return host_arena().free(block);
  former->raw_deallocate(block);
}

struct Diverter final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override try {
    if (diverting && bytes < kLeastBytes) count_small_tensor(static_cast<int64_t>(bytes));
    if (!diverting || bytes < kLeastBytes) return former->allocate(bytes);
    void* block = host_arena().allocate(static_cast<int64_t>(bytes));
    return {block, block, free_block, at::kCPU};
  } catch (const OutOfMemory& error) {
    C10_THROW_ERROR(OutOfMemoryError, error.what());
  }

  c10::DeleterFnPtr raw_deleter() const override { return free_block; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

LibraryTensors::LibraryTensors(Device device, int64_t budget) {
  small_count = small_total = 0;
  if (device == Device::kCuda) {
    card::refuse_above(budget);
    return;
  }
  if (former == nullptr) {
    former = c10::GetCPUAllocator();
    c10::SetCPUAllocator(new Diverter(), std::numeric_limits<uint8_t>::max());
  }
  trim_heap();
  process_budget = budget;
  share_the_budget();
  diverting = true;
}

LibraryTensors::~LibraryTensors() { diverting = false; }

int64_t small_tensor_bytes() { return small_total; }

int64_t live_tensor_bytes(Device device) {
  take_peak_tensor_bytes(device);
  return take_peak_tensor_bytes(device);
}

}  // namespace voxfit
