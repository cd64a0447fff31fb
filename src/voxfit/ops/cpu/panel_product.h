#pragma once

// Products on oneDNN's batch-reduce kernel, which multiplies a small block of rows by a panel of columns.
// Both functions run on the calling thread, in scratch of its own that has a fixed size.

#include "voxfit/ops/cpu/packed_factors.h"

namespace voxfit::cpu {

// The largest c that they take.
constexpr int64_t kTileRows = 768;
constexpr int64_t kTileColumns = 512;

// As gemm().
void panel_product(const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate);

// c = a b, where b has been through pack_panels().
void multiply_panels(const Matrix& a, const Word* panels, const Matrix& c);

}  // namespace voxfit::cpu
