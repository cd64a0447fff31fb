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

constexpr c10::DeviceIndex kDevice = 0;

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

// The allocator resets all of its peaks together, so each is folded into one of these first.
struct Peaks {
  int64_t reserved = 0;
  int64_t tensors = 0;
};

Peaks& collect_peaks() {
  static Peaks peaks;
  const auto stats = pool::getDeviceStats(kDevice);
  peaks = {std::max(peaks.reserved, stats.reserved_bytes[0].peak),
           std::max(peaks.tensors, stats.allocated_bytes[0].peak)};
  pool::resetPeakStats(kDevice);
  return peaks;
}

}  // namespace

const std::string& why_unusable() {
  static const std::string reason = start();
  return reason;
}

bool has_bf16() {
  int major = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, kDevice));
  return major >= 8;
}

void* stream() { return c10::cuda::getCurrentCUDAStream(kDevice).stream(); }

int64_t total_bytes() { return free_and_total_bytes().second; }
int64_t free_bytes() { return free_and_total_bytes().first; }
int64_t reserved_bytes() { return pool::getDeviceStats(kDevice).reserved_bytes[0].current; }
int64_t take_peak_reserved_bytes() { return std::exchange(collect_peaks().reserved, 0); }
int64_t take_peak_tensor_bytes() { return std::exchange(collect_peaks().tensors, 0); }

c10::Allocator* allocator() { return pool::get(); }

void claim(int64_t bytes) {
  release_claim();
  pool::setMemoryFraction(std::min(1.0, static_cast<double>(bytes) / static_cast<double>(total_bytes())),
                          kDevice);
  // Tensors under 1 MiB have a pool of their own, which must be able to grow without undoing the claim.
  const int64_t unclaimed = bytes - reserved_bytes() - 64 * kMiB;
  if (unclaimed > 0) allocator()->allocate(unclaimed);
  take_peak_tensor_bytes();
}

void release_claim() {
  pool::emptyCache();
  pool::setMemoryFraction(1.0, kDevice);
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
