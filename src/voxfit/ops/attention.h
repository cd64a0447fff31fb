#pragma once

#include "voxfit/ops/pass.h"

namespace voxfit {

// Rotary position angles for heads of `head_width`, for every position of the packing.
Tensor rotary_table(const Pass& pass, const Packing& packing, int64_t head_width);

struct AttentionOptions {
  int heads = 1;
  Dropout dropout;      // FlashAttention draws its own mask, which is not keyed by example
  Tensor rotary;        // if defined, q and k are first turned by it, in place
  bool causal = false;  // a position sees no later one
};

// Self-attention within each sequence, in memory linear in its length:
//   out = dropout(softmax(q k' / sqrt(head width))) v
// A row of `projected` is [q | k | v], each [heads, head width].
Var attention(Pass& pass, const Var& projected, const Packing& packing, const AttentionOptions& options);

// Likewise, of each sequence of queries to its sequence of `memory`, whose rows are [k | v].
Var cross_attention(Pass& pass, const Var& queries, const Packing& packing, const Var& memory,
                    const Packing& memory_packing, int heads, Dropout dropout);

// For generating: the row [q | k | v] of each sequence attends to the first `lengths` rows (an uploaded list
// of int32) of its `cache` [sequences, capacity, 2 width], which include its own.
Tensor attend_to_cache(const Pass& pass, const Tensor& projected, const Tensor& cache, const Tensor& lengths,
                       int heads);

}  // namespace voxfit
