#pragma once

#include "voxfit/ops/pass.h"

namespace voxfit {

// Between a row for each position and a row for each sequence. The second kind is in fp32.

// Nothing is recorded.
Tensor sequence_sums(const Pass& pass, const Tensor& x, const Packing& packing);

Var sequence_means(Pass& pass, const Var& x, const Packing& packing);

// residual + x * sigmoid(its sequence's logits)
Var add_gated(Pass& pass, const Var& residual, const Var& x, const Packing& packing, const Var& logits);

// [mean | standard deviation] of each channel over time, weighted by the softmax over time of `logits`, which
// have x's shape and type; evenly if their value is undefined.
Var pool_statistics(Pass& pass, const Var& x, const Packing& packing, const Var& logits = {});

// relu(W [x | its sequence's context] + b). The context's share is computed once for each sequence. Both
// inputs have the type of the products.
Var rectified_with_context(Pass& pass, const Var& x, const Packing& packing, const Var& context,
                           Affine layer);

}  // namespace voxfit
