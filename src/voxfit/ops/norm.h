#pragma once

#include "voxfit/ops/pass.h"

namespace voxfit {

// activation(layer norm of x), in `type`. x is in fp32, and the activation is none or swish.
Var layer_norm(Pass& pass, const Var& x, Norm norm, Type type,
               kernels::Activation activation = kernels::Activation::kNone);

// Normalises each column, keeping the type. In training it takes the statistics of x's rows, which are those
// of `examples` examples, and the backward pass reports them to the running ones: so once, even if the block
// is recomputed. Outside training, for a single row, or if they are frozen, it takes the running statistics.
Var batch_norm(Pass& pass, const Var& x, const BatchNorm& norm, int64_t examples);

}  // namespace voxfit
