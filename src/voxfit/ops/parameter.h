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

// How files hold a parameter, where that is as another toolkit does.
struct StoredAs {
  std::vector<std::string> names;  // of its equal parts, one under the other; none: its own name
  std::vector<int64_t> shape;      // of each part; empty: its own shape
  std::vector<int64_t> axes;       // those of `shape`, in the order that memory has them; empty: the same
};

// What a file of first weights may lack, or with kUnrelated has for another purpose.
enum class Fit : uint8_t { kExact, kMoreRows, kOptional, kUnrelated };

// Its tensors are views of flat buffers, which nn/parameters.h owns.
struct Parameter {
  std::string name;
  std::vector<int64_t> shape;
  Initial initial;
  StoredAs stored;
  Fit fit = Fit::kExact;
  bool frozen = false;
  // A running mean, which the optimizer moves towards `gradient` / the step's examples.
  bool is_statistic = false;
  bool is_factor = false;  // ops read only its operand

  Tensor value;     // fp32; a factor may have none outside training
  Tensor operand;   // the value in the type of the products
  Tensor gradient;  // fp32; ops add to it. Undefined if the parameter is frozen
};

struct Affine {
  const Parameter* weight = nullptr;
  const Parameter* bias = nullptr;
};

inline bool learns(const Parameter* parameter) { return parameter != nullptr && !parameter->frozen; }

struct Norm : Affine {
  float epsilon = 1e-5F;
};

struct BatchNorm : Norm {
  const Parameter* mean = nullptr;
  const Parameter* variance = nullptr;
};

}  // namespace voxfit
