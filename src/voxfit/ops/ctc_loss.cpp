#include "voxfit/ops/buffers.h"
#include "voxfit/ops/kernels/ctc.h"
#include "voxfit/ops/launch.h"
#include "voxfit/ops/logit_tiles.h"
#include "voxfit/ops/sequence_losses.h"

namespace voxfit {

Var ctc_loss(Pass& pass, const Var& frames, const Alignments& alignments, Affine output) {
  require(frames.rows() == alignments.frames().rows(), "the input does not suit ", output.weight->name);
  const auto classes = static_cast<int>(output.weight->shape[0]);
  alignments.require_classes(classes);
  const float* bias = pointer(output.bias->value);
  const kernels::Lattices lattices = alignments.lattices();
  const Tensor norms = pass.empty({frames.rows()});
  const Tensor cells = pass.empty({alignments.cells()});
  for_logit_tiles(pass, frames.value, output.weight->operand, [&](int64_t first, const Matrix& logits) {
    launch(pass.device, logits.rows, classes,
           kernels::CtcScore{logits.as(), bias, pointer(norms), pointer(cells), lattices, first, classes});
  });

  const Packing& states = alignments.states();
  const Tensor losses = pass.empty({states.sequences(), 1});
  const Tensor alphas = allocate_array<double>(2 * alignments.cells(), pass.device);
  const Tensor betas = allocate_array<double>(4 * states.rows(), pass.device);
  constexpr int64_t kCostOfAPosition = 50;
  launch(pass.device, states.sequences(), 2 * states.longest(),
         kernels::CtcRecursions{pointer(cells), pointer<double>(alphas), pointer<double>(betas),
                                pointer(losses), pointer(norms), lattices},
         kCostOfAPosition * alignments.frames().longest());

  return pass.output(
      losses, Uses(frames, output),
      [&pass, frames, alignments, output, classes, bias, norms, cells](const Tensor& weights) {
        const Tensor frame_gradient = frames.gradient ? frames.gradient->sum() : Tensor();
        for_logit_tiles(pass, frames.value, output.weight->operand, [&](int64_t first, const Matrix& logits) {
          const Tensor narrow = pass.operand_type == at::kFloat
                                    ? Tensor()
                                    : pass.empty({logits.rows, classes}, pass.operand_type);
          const Matrix gradient = narrow.defined() ? Matrix(narrow) : logits;
          with_type(pass.operand_type, [&]<class T>(T) {
            launch(pass.device, logits.rows, classes,
                   kernels::CtcLogitGradient<T>{logits.as(), bias, pointer(norms), pointer(cells),
                                                pointer(weights), gradient.as<T>(), alignments.lattices(),
                                                first, classes});
          });
          output_layer_backward(pass, frames, output, first, gradient, frame_gradient);
        });
      });
}

}  // namespace voxfit
