#include "voxfit/ops/decoding.h"

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/kernels/joint.h"
#include "voxfit/ops/launch.h"
#include "voxfit/ops/logit_tiles.h"

namespace voxfit {

std::vector<Choice> best_classes(const Pass& pass, const Tensor& x, Affine output, int64_t classes,
                                 int count) {
  require(count < classes, "cannot choose ", count, " of ", classes - 1, " classes");
  const Tensor choices = allocate_array<Choice>(x.size(0) * (1 + count), pass.device);
  for_logit_tiles(pass, x, Matrix(output.weight->operand).row_range(0, classes),
                  [&](int64_t first, const Matrix& logits) {
                    launch(
                        pass.device, logits.rows, classes,
                        kernels::BestClasses{logits.as(), output.bias ? pointer(output.bias->value) : nullptr,
                                             pointer<Choice>(choices) + first * (1 + count),
                                             static_cast<int>(classes), count},
                        1 + count);
                  });
  return download<Choice>(choices);
}

Tensor join_pairs(const Pass& pass, const Tensor& frames, const std::vector<int32_t>& frame_rows,
                  const Tensor& states, const std::vector<int32_t>& state_rows,
                  kernels::Activation activation) {
  const auto pairs = static_cast<int64_t>(frame_rows.size());
  const int width = width_of(frames);
  const Tensor frame_list = upload(frame_rows, pass.device);
  const Tensor state_list = upload(state_rows, pass.device);
  if (activation == kernels::Activation::kNone) {
    Tensor joined = pass.empty({pairs, width + width_of(states)}, pass.operand_type);
    transfer(pass.device, frames, Matrix(joined).column_range(0, width), {.from_rows = frame_list});
    transfer(pass.device, states, Matrix(joined).column_range(width, width_of(states)),
             {.from_rows = state_list});
    return joined;
  }
  Tensor hidden = pass.empty({pairs, width}, pass.operand_type);
  with_type(pass.operand_type, [&]<class T>(T) {
    launch(
        pass.device, pairs, width,
        kernels::JointHiddenOfPairs<T>{pointer(frames), pointer(states), pointer<int32_t>(frame_list),
                                       pointer<int32_t>(state_list), pointer<T>(hidden), width, activation});
  });
  return hidden;
}

}  // namespace voxfit
