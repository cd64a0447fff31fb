#include "voxfit/plan/overheads.h"

#include "voxfit/data/cache_table.h"
#include "voxfit/memory/card.h"
#include "voxfit/memory/host.h"
#include "voxfit/ops/cpu/threads.h"

namespace voxfit {
namespace {

// Library code that is first touched by a step, generated product kernels, and the heap.
constexpr int64_t kRunningBytes = 20 * kMiB;
// A compute thread's stack, and the copies of its factors: BLAS's, and 2 MiB in panel_product.cpp.
constexpr int64_t kComputeThreadBytes = 6 * kMiB;
// A loader thread's decoder, resampler and heap.
constexpr int64_t kLoaderThreadBytes = 1 * kMiB;
// Loading the CUDA libraries, where a plan is made without them.
constexpr int64_t kCudaLibraryBytes = 800 * kMiB;
// cuBLAS and the kernels that are loaded at their first launch.
constexpr int64_t kRunningCudaBytes = 900 * kMiB;

constexpr int64_t kRounding = 4 * kMiB;

int64_t settled(Key job, int64_t measured) {
  const Path file = cache_path(job, ".resident");
  std::error_code ignored;
  const auto known = static_cast<int64_t>(
      std::filesystem::exists(file, ignored) ? parse_number(read_file(file)).value_or(0) : 0);
  if (measured <= known && known <= measured + 3 * kRounding) return known;
  const int64_t rounded = round_up(measured + kRounding / 2, kRounding);
  write_file(file, std::to_string(rounded));
  return rounded;
}

}  // namespace

int64_t obtainable_bytes(Device device, int local_workers) {
  if (device == Device::kCpu)
    return resident_bytes() + (obtainable_host_bytes() - resident_bytes()) / local_workers;
  // The bare context, which is at least half of the overhead, is already on the card.
  return std::min(card::total_bytes(), card::free_bytes() + card::reserved_bytes() + kCardOverheadBytes / 2);
}

int64_t process_bytes(Key job, Hardware hardware, int loader_threads, int64_t tensor_bytes_now) {
  trim_heap();
  host_arena().return_free_pages();
  const int64_t now =
      settled(job, resident_bytes() - tensor_bytes_now) + kRunningBytes + loader_threads * kLoaderThreadBytes;
  if (hardware.device == Device::kCpu) return now + cpu::thread_count() * kComputeThreadBytes;
  return now + kRunningCudaBytes + (card::why_unusable().empty() ? 0 : kCudaLibraryBytes);
}

}  // namespace voxfit
