#pragma once

#include "voxfit/ops/pass.h"

namespace voxfit {

struct AttentionInputs {
  Tensor projected;  // [rows, 3 * width]
  Packing packing;
  int heads;
  Dropout dropout;  // its rate is zero outside training
};

struct AttentionResult {
  Tensor out;                                     // [rows, width]
  std::function<Tensor(const Tensor&)> backward;  // from the gradient of `out` to that of `projected`
};

namespace cpu {
AttentionResult attention(const Pass& pass, const AttentionInputs& inputs);
}

namespace cuda {
AttentionResult attention(const Pass& pass, const AttentionInputs& inputs);
}

}  // namespace voxfit
