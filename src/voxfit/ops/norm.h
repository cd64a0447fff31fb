#pragma once

#include "voxfit/ops/pass.h"

namespace voxfit {

// activation(layer norm of x), in `type`. x is in fp32, and the activation is none or swish.
Var layer_norm(Pass& pass, const Var& x, Affine norm, Type type,
               kernels::Activation activation = kernels::Activation::kNone);

}  // namespace voxfit
