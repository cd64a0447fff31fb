#pragma once

#include <cstdint>

namespace voxfit::cuda {

// Defined in kernels.cu, for the kernels that it lists. `width` is the most columns that a row has.
template <class Kernel>
void launch(int64_t rows, int64_t width, const Kernel& kernel, void* stream);

void zero(void* block, int64_t bytes, void* stream);

}  // namespace voxfit::cuda
