#pragma once

#include "voxfit/ops/pass.h"

namespace voxfit {

// In self-attention the two tensors are one.
struct AttentionInputs {
  Tensor queries;  // a row starts with q
  Tensor memory;   // a row ends with [k | v]
  Packing query_packing, memory_packing;
  int64_t width;  // of each of q, k and v
  int heads;
  Dropout dropout;  // its rate is zero outside training
  bool causal = false;

  bool is_self() const { return queries.is_same(memory); }
};

struct AttentionGradients {
  Tensor queries, memory;
};

struct AttentionResult {
  Tensor out;                                                 // [query rows, width]
  std::function<AttentionGradients(const Tensor&)> backward;  // from the gradient of `out`
};

namespace cpu {
AttentionResult attention(const Pass& pass, const AttentionInputs& inputs);
}

namespace cuda {
AttentionResult attention(const Pass& pass, const AttentionInputs& inputs);
}

}  // namespace voxfit
