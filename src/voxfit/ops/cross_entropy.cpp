#include "voxfit/ops/cross_entropy.h"

#include <algorithm>
#include <cmath>

#include "voxfit/ops/launch.h"
#include "voxfit/ops/logit_tiles.h"
#include "voxfit/ops/pooling.h"

namespace voxfit {

Var cross_entropy(Pass& pass, const Var& x, const Packing& packing, Affine output,
                  const std::vector<int32_t>& labels, float smoothing, float weight) {
  const auto classes = static_cast<int>(output.weight->shape[0]);
  require(x.rows() == packing.rows() && x.rows() == std::ssize(labels) && std::ranges::max(labels) < classes,
          "the input or the labels do not suit ", output.weight->name);
  const float entropy = smoothing == 0
                            ? 0
                            : -(1 - smoothing) * std::log(1 - smoothing) -
                                  smoothing * std::log(smoothing / static_cast<float>(classes - 1));
  const bool with_gradient = pass.recording() && Uses(x, output).learns;
  const Tensor x_gradient = with_gradient && x.gradient ? x.gradient->sum() : Tensor();
  const Tensor device_labels = upload(labels, pass.device);
  const Tensor losses = pass.empty({x.rows(), 1});
  for_logit_tiles(pass, x.value, output.weight->operand, [&](int64_t first, const Matrix& logits) {
    const Tensor narrow = with_gradient && pass.operand_type != at::kFloat
                              ? pass.empty({logits.rows, classes}, pass.operand_type)
                              : Tensor();
    const Matrix gradient = narrow.defined() ? Matrix(narrow) : logits;
    with_type(gradient.type, [&]<class T>(T) {
      launch(pass.device, logits.rows, classes,
             kernels::CrossEntropy<T>{logits.as(), output.bias ? pointer(output.bias->value) : nullptr,
                                      pointer<int32_t>(device_labels) + first, pointer(losses) + first,
                                      with_gradient ? gradient.as<T>() : nullptr, classes, smoothing, entropy,
                                      weight, weight * pass.loss_weight});
    });
    if (with_gradient) output_layer_backward(pass, x, output, first, gradient, x_gradient);
  });
  return {sequence_sums(pass, losses, packing), nullptr};
}

}  // namespace voxfit
