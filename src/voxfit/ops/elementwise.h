#pragma once

#include "voxfit/ops/pass.h"

namespace voxfit {

Var convert(Pass& pass, const Var& x, Type type);

// dropout(x), in `type`.
Var drop(Pass& pass, const Var& x, const Packing& packing, Dropout dropout, Type type);

// a + weight * b, in a's type.
Var add_weighted(Pass& pass, const Var& a, const Var& b, float weight = 1);

Var apply_tanh(Pass& pass, const Var& x);

// value * sigmoid(gate) for x = [value | gate].
Var glu(Pass& pass, const Var& x);

// scale * inputs + sinusoids of each row's position, in fp32. Nothing is recorded.
Var with_sinusoids(const Pass& pass, const Tensor& inputs, const Packing& packing, float scale);

}  // namespace voxfit
