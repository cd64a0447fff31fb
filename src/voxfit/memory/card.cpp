#include "voxfit/memory/card.h"

#include <ATen/Context.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <algorithm>

#include "voxfit/base/error.h"
#include "voxfit/base/files.h"
#include "voxfit/base/units.h"

namespace voxfit::card {
namespace {

namespace pool = c10::cuda::CUDACachingAllocator;

c10::DeviceIndex own_card() { return c10::cuda::current_device(); }

std::string start() {
  if (!is_present()) return "no NVIDIA driver is running";
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess)
    return cudaGetErrorString(status);

  Dl_info c10_library;
  dladdr(reinterpret_cast<void*>(&c10::GetAllocator), &c10_library);
  const Path library = Path(c10_library.dli_fname).replace_filename("libtorch_cuda.so");
  if (dlopen(library.c_str(), RTLD_LAZY) == nullptr) return dlerror();

  // Segments that grow and shrink by the page: a hole between tensors can be unmapped and used elsewhere.
  c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
  at::globalContext().lazyInitDevice(at::kCUDA);
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  at::globalContext().setAllowFP16ReductionCuBLAS(false);
  return "";
}

std::pair<int64_t, int64_t> free_and_total_bytes() {
  size_t free = 0;
  size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  return {free, total};
}

int64_t claimed_bytes = 0;
int64_t retries_when_claimed = 0;

// The allocator keeps what is freed, so a tensor that lives for a moment takes the memory for good.
void fill_cache() {
  constexpr size_t kSmallPool = 1;
  constexpr size_t kLargePool = 2;
  const auto stats = pool::getDeviceStats(own_card());
  retries_when_claimed =
      stats.num_alloc_retries + 1;  // if the allocation fails, it is not tried at every step
  // Tensors under 1 MiB have a pool of their own, which must be able to grow.
  const int64_t unused = claimed_bytes - stats.reserved_bytes[kSmallPool].current -
                         stats.allocated_bytes[kLargePool].current - 96 * kMiB;
  if (unused > 0) allocator()->allocate(unused);
  retries_when_claimed = pool::getDeviceStats(own_card()).num_alloc_retries;
  pool::resetPeakStats(own_card());
}

}  // namespace

const std::string& why_unusable() {
  static const std::string reason = start();
  return reason;
}

bool has_bf16() {
  int major = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, own_card()));
  return major >= 8;
}

int index() { return own_card(); }
void* stream() { return c10::cuda::getCurrentCUDAStream().stream(); }

int64_t total_bytes() { return free_and_total_bytes().second; }
int64_t free_bytes() { return free_and_total_bytes().first; }
int64_t reserved_bytes() { return pool::getDeviceStats(own_card()).reserved_bytes[0].current; }

int64_t take_peak_tensor_bytes() {
  const int64_t peak = pool::getDeviceStats(own_card()).allocated_bytes[0].peak;
  pool::resetPeakStats(own_card());
  return peak;
}

c10::Allocator* allocator() { return pool::get(); }

void refuse_above(int64_t bytes) {
  pool::setMemoryFraction(std::min(1.0, static_cast<double>(bytes) / static_cast<double>(total_bytes())),
                          own_card());
}

void claim(int64_t bytes) {
  release_claim();
  refuse_above(bytes);
  claimed_bytes = bytes;
  fill_cache();
}

void renew_claim() try {
  if (claimed_bytes > 0 && pool::getDeviceStats(own_card()).num_alloc_retries != retries_when_claimed)
    fill_cache();
} catch (const c10::OutOfMemoryError&) {  // NOLINT(bugprone-empty-catch): what is left may still be enough
}

void release_claim() {
  claimed_bytes = 0;
  pool::emptyCache();
  pool::setMemoryFraction(1.0, own_card());
}

void pin(void* block, int64_t bytes) {
  C10_CUDA_CHECK(cudaHostRegister(block, bytes, cudaHostRegisterMapped));
}

void unpin(void* block) {
  cudaDeviceSynchronize();
  cudaHostUnregister(block);
}

void copy(void* to, const void* from, int64_t bytes) {
  C10_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream())));
}

void synchronize() { C10_CUDA_CHECK(cudaStreamSynchronize(static_cast<cudaStream_t>(stream()))); }

}  // namespace voxfit::card
