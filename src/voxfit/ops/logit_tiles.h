#pragma once

#include "voxfit/ops/gemm.h"
#include "voxfit/ops/pass.h"

namespace voxfit {

// Calls `body(first row, logits)` with x W' in fp32, without the bias, a tile of rows at a time.
template <class Body>
void for_logit_tiles(const Pass& pass, const Matrix& x, const Matrix& weight, Body body) {
  const int64_t classes = weight.rows;
  const int64_t tile = pass.tile_rows(x.rows, classes * (pass.operand_type == at::kFloat ? 4 : 6));
  const Tensor room = pass.empty({tile, classes});
  Pass::for_tiles(x.rows, tile, [&](int64_t first, int64_t count) {
    const Matrix logits = Matrix(room).row_range(0, count);
    gemm(pass.device, x.row_range(first, count), weight.transposed(), logits);
    body(first, logits);
  });
}

}  // namespace voxfit
