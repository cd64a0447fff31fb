#pragma once

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/ops/linear.h"
#include "voxfit/ops/pass.h"

namespace voxfit {

// Calls `body(first row, logits)` with x W' in fp32, without the bias, a tile of rows at a time.
template <class Body>
void for_logit_tiles(const Pass& pass, const Matrix& x, const Matrix& weight, Body body) {
  const int64_t classes = weight.rows;
  // Every tile reads all of W, which for a large vocabulary takes longer than multiplying a few rows by it.
  // So a tile may exceed the strategy's bytes, in proportion to them, up to half of the size of W.
  constexpr int64_t kAmpleTileBytes = 8 * kMiB;
  const int64_t worthwhile =
      x.columns / 2 * std::min(pass.strategy.tile_bytes, kAmpleTileBytes) / kAmpleTileBytes;
  const int64_t tile = std::max(std::min(worthwhile, x.rows),
                                pass.tile_rows(x.rows, classes * (pass.operand_type == at::kFloat ? 4 : 6)));
  const Tensor room = pass.empty({tile, classes});
  Pass::for_tiles(x.rows, tile, [&](int64_t first, int64_t count) {
    const Matrix logits = Matrix(room).row_range(0, count);
    gemm(pass.device, x.row_range(first, count), weight.transposed(), logits);
    body(first, logits);
  });
}

// From the gradient of a tile of logits. `x_gradient` holds sums, or is undefined.
inline void output_layer_backward(const Pass& pass, const Var& x, Affine output, int64_t first,
                                  const Matrix& gradient, const Tensor& x_gradient) {
  if (output.bias != nullptr) add_column_sums(pass.device, gradient, output.bias->gradient);
  add_weight_gradient(pass, *output.weight, gradient, Matrix(x.value).row_range(first, gradient.rows));
  if (!x_gradient.defined()) return;
  gemm(pass.device, gradient, output.weight->operand, Matrix(x_gradient).row_range(first, gradient.rows),
       true);
}

}  // namespace voxfit
