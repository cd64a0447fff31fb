#pragma once

#include "voxfit/ops/pass.h"

namespace voxfit {

// Rotary position angles for heads of `head_width`, for every position of the packing.
Tensor rotary_table(const Pass& pass, const Packing& packing, int64_t head_width);

// Self-attention within each sequence, in memory linear in its length:
//   out = dropout(softmax(q k' / sqrt(head width))) v
// A row of `projected` is [q | k | v], each [heads, head width]. If `rotary` is defined, q and k are first
// turned by it, in place. FlashAttention draws its own dropout mask, which is not keyed by example.
Var attention(Pass& pass, const Var& projected, const Packing& packing, int heads, Dropout dropout,
              const Tensor& rotary = {});

}  // namespace voxfit
