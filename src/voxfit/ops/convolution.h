#pragma once

#include "voxfit/ops/pass.h"

namespace voxfit {

constexpr int64_t halved(int64_t length) { return (length + 1) / 2; }
Packing halved(const Packing& packing);

// relu(a 3 x 3 convolution over time and frequency, with stride 2 and padding 1), as a product over tiles of
// unfolded patches. A row of x is [bins, channels], and the weight is [out channels, 3 (time) * 3 *
// channels]. `out_packing` is halved(packing), and a row of the result is [halved(bins), out channels].
Var halving_convolution(Pass& pass, const Var& x, const Packing& packing, const Packing& out_packing,
                        Affine layer);

}  // namespace voxfit
