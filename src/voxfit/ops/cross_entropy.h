#pragma once

#include "voxfit/ops/kernels/cross_entropy.h"
#include "voxfit/ops/pass.h"

namespace voxfit {

using kernels::kNoLabel;

// `weight` times the sum, for each sequence, of the cross-entropy of logits W x + b, as [sequences, 1]. With
// `smoothing` it is the divergence from a target that spreads so much over the other classes. The bias may be
// absent.
//
// The logits exist a tile at a time, and once: their gradient is taken at the same time. So the result must
// go into the pass's loss as it is, and the op must not be in a block that is recomputed.
Var cross_entropy(Pass& pass, const Var& x, const Packing& packing, Affine output,
                  const std::vector<int32_t>& labels, float smoothing = 0, float weight = 1);

}  // namespace voxfit
