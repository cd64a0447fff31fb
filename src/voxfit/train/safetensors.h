#pragma once

// Files of named fp32 tensors in the safetensors format. Values stream between the file and the tensors
// through a small buffer, so neither direction makes a second copy.

#include <string>
#include <vector>

#include "voxfit/base/files.h"
#include "voxfit/memory/ledger.h"

namespace voxfit {

struct NamedTensor {
  std::string name;
  Tensor tensor;  // contiguous
};

void write_safetensors(const Path& path, const std::vector<NamedTensor>& tensors);

// Fills the tensors. One that is missing or misshapen in the file is an InputError.
void read_safetensors(const Path& path, const std::vector<NamedTensor>& tensors);

}  // namespace voxfit
