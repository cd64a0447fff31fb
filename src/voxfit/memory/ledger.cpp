#include "voxfit/memory/ledger.h"

#include <ATen/EmptyTensor.h>

#include <atomic>
#include <cstring>

#include "voxfit/base/portable.h"
#include "voxfit/base/units.h"
#include "voxfit/memory/card.h"

namespace voxfit {
namespace {

thread_local std::shared_ptr<DryRun::Tally> current_tally;
std::atomic<int64_t> allocation_count = 0;
std::atomic<int64_t> failing_allocation = 0;

// Gives each tensor what `Make` returns for its size in bytes.
template <c10::DataPtr (*Make)(int64_t)>
struct AllocatorOf final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override { return Make(static_cast<int64_t>(bytes)); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

template <c10::DataPtr (*Make)(int64_t)>
c10::Allocator* allocator_of() {
  static AllocatorOf<Make> allocator;
  return &allocator;
}

c10::DataPtr host_block(int64_t bytes) {
  void* block = host_arena().allocate(bytes);
  return {block, block, [](void* freed) { host_arena().free(freed); }, at::kCPU};
}

c10::DataPtr pinned_block(int64_t bytes) {
  c10::DataPtr block = host_block(bytes);
  card::pin(block.get(), Arena::rounded(bytes));
  void* pinned = block.release_context();
  const auto release = [](void* freed) {
    card::unpin(freed);
    host_arena().free(freed);
  };
  return {pinned, pinned, release, at::kCPU};
}

template <Device kDevice>
c10::DataPtr counted_block(int64_t bytes) {
  struct Entry {
    std::shared_ptr<DryRun::Tally> tally;
    int64_t bytes;
  };
  constexpr int64_t kCudaBlock = 512;
  bytes = kDevice == Device::kCpu ? Arena::rounded(bytes) : round_up(bytes, kCudaBlock);
  current_tally->live += bytes;
  current_tally->peak = std::max(current_tally->peak, current_tally->live);
  const auto release = [](void* context) {
    const std::unique_ptr<Entry> entry(static_cast<Entry*>(context));
    entry->tally->live -= entry->bytes;
  };
  return {nullptr, new Entry{current_tally, bytes}, release, at::kMeta};
}

Tensor make_tensor(Shape shape, Type type, c10::Allocator* allocator, c10::DispatchKey key) {
  return at::detail::empty_generic(shape, allocator, c10::DispatchKeySet(key), type, std::nullopt);
}

}  // namespace

Tensor allocate(Shape shape, Type type, Device device) {
  if (DryRun::active()) {
    return make_tensor(shape, type,
                       device == Device::kCpu ? allocator_of<counted_block<Device::kCpu>>()
                                              : allocator_of<counted_block<Device::kCuda>>(),
                       c10::DispatchKey::Meta);
  }
  if (++allocation_count == failing_allocation) throw OutOfMemory("an allocation was made to fail");
  if (device == Device::kCpu)
    return make_tensor(shape, type, allocator_of<host_block>(), c10::DispatchKey::CPU);
  try {
    return make_tensor(shape, type, card::allocator(), c10::DispatchKey::CUDA);
  } catch (const c10::OutOfMemoryError&) {
    throw OutOfMemory("no room on the GPU for ", format_bytes(c10::multiply_integers(shape) *
                                                              static_cast<int64_t>(c10::elementSize(type))));
  }
}

Tensor allocate_shared(Shape shape, Type type, Device device) {
  if (device == Device::kCpu || DryRun::active()) return allocate(shape, type, Device::kCpu);
  return make_tensor(shape, type, allocator_of<pinned_block>(), c10::DispatchKey::CPU);
}

DryRun::DryRun() : tally_(std::make_shared<Tally>()), outer_(std::exchange(current_tally, tally_)) {}
DryRun::~DryRun() { current_tally = outer_; }
bool DryRun::active() { return current_tally != nullptr; }

TensorLimit::TensorLimit(Device device, int64_t bytes)
    : device_(device), earlier_bytes_(device == Device::kCpu ? host_arena().live_bytes() : 0) {
  change(bytes);
}

void TensorLimit::change(int64_t bytes) const {
  if (device_ == Device::kCpu) {
    host_arena().set_limit(earlier_bytes_ + bytes);
  } else {
    try {
      card::claim(bytes);
    } catch (const c10::OutOfMemoryError&) {
      throw OutOfMemory("the GPU does not have ", format_bytes(bytes), " free");
    }
  }
}

TensorLimit::~TensorLimit() {
  if (device_ == Device::kCpu) {
    host_arena().return_free_pages();
    host_arena().set_limit(std::numeric_limits<int64_t>::max());
  } else {
    card::release_claim();
  }
}

int64_t take_peak_tensor_bytes(Device device) {
  return device == Device::kCpu ? host_arena().take_peak_bytes() : card::take_peak_tensor_bytes();
}

void fail_allocation(int64_t count) { failing_allocation = count == 0 ? 0 : allocation_count + count; }
int64_t allocations_made() { return allocation_count; }

void copy_bytes(void* to, const void* from, int64_t bytes, Device device) {
  if (DryRun::active() || bytes == 0) return;
  if (device == Device::kCpu) {
    std::memcpy(to, from, bytes);
  } else {
    card::copy(to, from, bytes);
    card::synchronize();
  }
}

Tensor upload_bytes(const void* values, Shape shape, Type type, Device device) {
  Tensor tensor = allocate(shape, type, device);
  const auto bytes = static_cast<int64_t>(tensor.nbytes());
  if (tensor.is_cuda()) {
    card::copy(tensor.data_ptr(), values, bytes);
  } else {
    copy_bytes(tensor.data_ptr(), values, bytes, device);
  }
  return tensor;
}

}  // namespace voxfit
