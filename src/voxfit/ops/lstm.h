#pragma once

#include "voxfit/ops/matrix.h"
#include "voxfit/ops/pass.h"

namespace voxfit {

// One layer, with the gates and the two biases of torch.nn.LSTM. The reverse direction's rows follow the
// forward direction's: `input` is [directions * 4 width, in] and `hidden` [directions * 4 width, width].
struct LstmLayer {
  Affine input, hidden;

  int64_t width() const { return hidden.weight->shape[1]; }
  int64_t directions() const { return hidden.weight->shape[0] / (4 * width()); }
};

// [rows, directions * width], from zero states. x and the result have the type of the products.
Var lstm(Pass& pass, const Var& x, const Packing& packing, const LstmLayer& layer);

// One step of a forward layer for each row of x, when decoding. A row of `state` is [hidden | cell] in fp32,
// and is updated. Returns the new hidden states in the type of the products.
Tensor lstm_advance(const Pass& pass, const Tensor& x, const LstmLayer& layer, const Matrix& state);

}  // namespace voxfit
