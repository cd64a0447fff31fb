#pragma once

#include "voxfit/ops/pass.h"

namespace voxfit {

Var convert(Pass& pass, const Var& x, Type type);

// dropout(x), in `type`.
Var drop(Pass& pass, const Var& x, const Packing& packing, Dropout dropout, Type type);

// a + weight * b, in fp32.
Var add_weighted(Pass& pass, const Var& a, const Var& b, float weight);

// value * sigmoid(gate) for x = [value | gate].
Var glu(Pass& pass, const Var& x);

// The rows `ids` of `table`, in the type of the products.
Var embed(Pass& pass, const Parameter& table, const std::vector<int32_t>& ids);

}  // namespace voxfit
