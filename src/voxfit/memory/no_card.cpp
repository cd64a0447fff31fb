#include "voxfit/base/error.h"
#include "voxfit/memory/card.h"

namespace voxfit::card {
namespace {

[[noreturn]] void refuse() { throw Error(why_unusable()); }

}  // namespace

const std::string& why_unusable() {
  static const std::string reason =
      "voxfit was built without CUDA; it needs a CUDA build of PyTorch and nvcc on the PATH";
  return reason;
}

bool has_bf16() { refuse(); }
int index() { refuse(); }
void* stream() { refuse(); }
int64_t total_bytes() { refuse(); }
int64_t free_bytes() { refuse(); }
int64_t reserved_bytes() { refuse(); }
int64_t take_peak_tensor_bytes() { refuse(); }
c10::Allocator* allocator() { refuse(); }
void claim(int64_t /*bytes*/) { refuse(); }
void refuse_above(int64_t /*bytes*/) { refuse(); }
void renew_claim() { refuse(); }
void release_claim() { refuse(); }
void pin(void* /*block*/, int64_t /*bytes*/) { refuse(); }
void unpin(void* /*block*/) { refuse(); }
void copy(void* /*to*/, const void* /*from*/, int64_t /*bytes*/) { refuse(); }
void synchronize() { refuse(); }

}  // namespace voxfit::card
