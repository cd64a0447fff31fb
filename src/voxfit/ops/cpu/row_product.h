#pragma once

#include "voxfit/ops/matrix.h"

namespace voxfit::cpu {

// A few rows times weights, as in generating text, take as long as reading the weights. Packing them first
// would take longer.
inline bool suits_row_product(const Matrix& a, const Matrix& b) {
  return a.rows <= 3 && a.column_stride == 1 && b.row_stride == 1;
}

// As gemm(), on the calling thread.
void row_product(const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate);

}  // namespace voxfit::cpu
