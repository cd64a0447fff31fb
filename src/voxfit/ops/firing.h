#pragma once

#include "voxfit/ops/kernels/firing.h"
#include "voxfit/ops/pass.h"

namespace voxfit {

using kernels::FiringWeight;

// How much of a token each frame holds.
struct FrameWeights {
  Var logits;  // [frames, 1], in fp32
  Packing packing;
  FiringWeight weight;
};

// Sums fp32 frames into a vector for each of `tokens`, so the result's length never depends on the weights.
// With `stretch`, which training needs, a sequence's weights are scaled to sum to its count of tokens.
Var integrate_and_fire(Pass& pass, const Var& frames, const FrameWeights& weights, const Packing& tokens,
                       bool stretch);

// |the sum of a sequence's weights - its count of tokens|, as [sequences, 1].
Var count_loss(Pass& pass, const FrameWeights& weights, const Packing& tokens);

}  // namespace voxfit
