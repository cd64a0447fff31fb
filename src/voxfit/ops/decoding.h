#pragma once

// The device's share of a search. Nothing here is recorded for a backward pass.

#include "voxfit/ops/kernels/softmax.h"
#include "voxfit/ops/pass.h"

namespace voxfit {

using kernels::Choice;

// For each row of x: the blank's log-probability under logits x W' + b, then the `count` best other classes'.
// Only the first `classes` rows of W take part, and the bias may be absent.
std::vector<Choice> best_classes(const Pass& pass, const Tensor& x, Affine output, int64_t classes,
                                 int count);

// The joint's input to its last layer, for pairs of rows of fp32 `frames` and `states`, in the type of the
// products: activation(frame + state), or [frame | state] if there is no activation.
Tensor join_pairs(const Pass& pass, const Tensor& frames, const std::vector<int32_t>& frame_rows,
                  const Tensor& states, const std::vector<int32_t>& state_rows,
                  kernels::Activation activation);

}  // namespace voxfit
