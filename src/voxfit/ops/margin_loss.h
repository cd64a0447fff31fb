#pragma once

#include "voxfit/ops/pass.h"

namespace voxfit {

// The additive angular margin loss (Deng et al., 2019) of each embedding, as [examples, 1]: the cross-entropy
// of `scale` times its cosines with the rows of `classes`, after `margin` is added to the angle to its own.
// All is in fp32, and the cosines exist only for a tile of classes at a time.
Var margin_loss(Pass& pass, const Var& embeddings, const Parameter& classes,
                const std::vector<int32_t>& labels, float scale, float margin);

}  // namespace voxfit
