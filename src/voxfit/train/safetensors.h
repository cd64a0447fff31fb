#pragma once

#include <functional>
#include <string>
#include <vector>

#include "voxfit/base/files.h"
#include "voxfit/nn/parameters.h"

namespace voxfit {

// Files of named tensors in the safetensors format. Values stream between the file and the tensors through a
// small buffer, so nothing here makes a second copy.

// Tensors whose values are there once `fill` has run.
struct TensorGroup {
  std::vector<NamedTensor> tensors;
  std::function<void()> fill = [] {};
};

// In fp32.
void write_safetensors(const Path& path, const std::vector<TensorGroup>& groups);
void write_weights(const Path& path, const Parameters& parameters);

// Fills the tensors from any floating type. One that is missing or misshapen in the file is an InputError.
// Names in the file may start as PyTorch's wrappers make them, with "module." for one.
void read_safetensors(const Path& path, const std::vector<NamedTensor>& tensors);

// Likewise, but as each tensor's `fit` allows, leaving as it is whatever the file lacks. Returns a line for
// the user on each of those.
std::vector<std::string> read_first_weights(const Path& path, const std::vector<NamedTensor>& tensors);

// Writes the mean of files that write_safetensors() made from the same tensors.
void average_safetensors(const std::vector<Path>& inputs, const Path& path);

}  // namespace voxfit
