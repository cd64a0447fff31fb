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

std::atomic<bool> diverting = false;
c10::Allocator* former = nullptr;

void free_block(void* block) {
  if (host_arena().holds(block)) return host_arena().free(block);
  former->raw_deallocate(block);
}

struct Diverter final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override try {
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
  if (device == Device::kCuda) {
    card::refuse_above(budget);
    return;
  }
  if (former == nullptr) {
    former = c10::GetCPUAllocator();
    c10::SetCPUAllocator(new Diverter(), std::numeric_limits<uint8_t>::max());
  }
  trim_heap();
  Arena& arena = host_arena();
  // Pages that a tensor never wrote count as held, but are not resident. Once returned, they hide nothing.
  if (resident_bytes() + kHeadroomBytes > budget) arena.return_free_pages();
  arena.refuse_above(budget - (resident_bytes() - arena.held_bytes()) - kHeadroomBytes);
  diverting = true;
}

LibraryTensors::~LibraryTensors() { diverting = false; }

int64_t live_tensor_bytes(Device device) {
  take_peak_tensor_bytes(device);
  return take_peak_tensor_bytes(device);
}

}  // namespace voxfit
