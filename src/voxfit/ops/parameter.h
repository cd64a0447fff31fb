#pragma once

#include <string>
#include <vector>

#include "voxfit/memory/ledger.h"

namespace voxfit {

// First values: uniform in centre +- spread.
struct Initial {
  float centre = 0;
  float spread = 0;
  float first_offset = 0;  // added to the first value alone
};

// Its tensors are views of flat buffers, which nn/parameters.h owns.
struct Parameter {
  std::string name;
  std::vector<int64_t> shape;
  Initial initial;
  Tensor value;     // fp32
  Tensor operand;   // the value in the type of the products
  Tensor gradient;  // fp32; ops add to it
};

struct Affine {
  const Parameter* weight = nullptr;
  const Parameter* bias = nullptr;
};

}  // namespace voxfit
