#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace c10 {
struct Allocator;
}

// The GPU of this worker, and PyTorch's caching allocator on it. card.cpp implements it where voxfit is built
// with CUDA, and no_card.cpp elsewhere.
namespace voxfit::card {

// Empty if a GPU can be used. LibTorch's CUDA libraries are loaded only when one is, as they take several
// hundred MiB of host memory.
const std::string& why_unusable();

// An NVIDIA driver is running, whether or not this build can use it. /dev/dxg is its place under WSL.
inline bool is_present() {
  return std::filesystem::exists("/dev/nvidiactl") || std::filesystem::exists("/dev/dxg");
}

bool has_bf16();  // Ampere or newer
int index();      // of this thread's card: the first, unless PyTorch's program has chosen another
void* stream();

int64_t total_bytes();
int64_t free_bytes();
int64_t reserved_bytes();          // held by the allocator, in use or not
int64_t take_peak_tensor_bytes();  // the most in use since the last call

c10::Allocator* allocator();

// Caps the allocator at `bytes`, and takes them from the card now so that no other process can.
void claim(int64_t bytes);
void release_claim();

// Moves the cap alone, for a model whose need is not known exactly.
void refuse_above(int64_t bytes);

// At its cap, the allocator gives back all free pages in order to move them. This takes them again.
void renew_claim();

// Page-locks host memory, which kernels can then address and copies need not stage.
void pin(void* block, int64_t bytes);
void unpin(void* block);

// In stream order, between any two places. Pageable host memory may be reused on return.
void copy(void* to, const void* from, int64_t bytes);
void synchronize();

}  // namespace voxfit::card
