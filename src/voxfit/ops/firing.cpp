#include "voxfit/ops/firing.h"

#include "voxfit/ops/launch.h"

namespace voxfit {

namespace {

constexpr int64_t kCostOfAFrame = 20;

kernels::FiringLine line_of(const FrameWeights& weights, const Packing& tokens) {
  require(weights.logits.rows() == weights.packing.rows() && weights.logits.type() == at::kFloat &&
              tokens.sequences() == weights.packing.sequences(),
          "the frames' weights do not suit their packing or the tokens");
  return {pointer(weights.logits.value), weights.packing.offsets(), tokens.offsets(), weights.weight};
}

template <class Kernel>
void launch_for_sequences(const Pass& pass, const Packing& packing, const Kernel& kernel) {
  launch(pass.device, packing.sequences(), 1, kernel, kCostOfAFrame * packing.longest());
}

}  // namespace

Var integrate_and_fire(Pass& pass, const Var& frames, const FrameWeights& weights, const Packing& tokens,
                       bool stretch) {
  require(frames.rows() == weights.packing.rows() && frames.type() == at::kFloat &&
              (stretch || !pass.recording()),
          "integrate_and_fire takes fp32 frames, and learns only with stretched weights");
  const int width = width_of(frames.value);
  const Tensor ends = allocate_array<double>(frames.rows(), pass.device);
  launch_for_sequences(pass, weights.packing,
                       kernels::PlaceFrames{line_of(weights, tokens), pointer<double>(ends), stretch});
  const Tensor out = pass.empty({tokens.rows(), width});
  launch(pass.device, tokens.rows(), width,
         kernels::Integrate{pointer(frames.value), pointer<double>(ends), weights.packing.offsets(),
                            tokens.places(), pointer(out), width},
         ceil_div(frames.rows(), tokens.rows()));
  return pass.output(out, Uses(frames, weights.logits), [=, &pass](const Tensor& gradient) {
    const Tensor frame_gradient = pass.empty(frames.value.sizes());
    const Tensor logit_gradient = pass.empty({frames.rows(), 1});
    launch(pass.device, frames.rows(), width,
           kernels::IntegrateBackward{pointer(frames.value), pointer(gradient), pointer<double>(ends),
                                      tokens.offsets(), weights.packing.places(), pointer(frame_gradient),
                                      pointer(logit_gradient), width});
    launch_for_sequences(pass, weights.packing,
                         kernels::PlaceFramesBackward{line_of(weights, tokens), pointer<double>(ends),
                                                      pointer(logit_gradient)});
    if (frames.gradient) frames.gradient->add(frame_gradient);
    if (weights.logits.gradient) weights.logits.gradient->add(logit_gradient);
  });
}

Var count_loss(Pass& pass, const FrameWeights& weights, const Packing& tokens) {
  const Tensor losses = pass.empty({tokens.sequences(), 1});
  launch_for_sequences(pass, weights.packing,
                       kernels::CountLoss{line_of(weights, tokens), nullptr, pointer(losses)});
  return pass.output(losses, Uses(weights.logits), [=, &pass](const Tensor& gradient) {
    const Tensor logit_gradient = pass.empty({weights.packing.rows(), 1});
    launch_for_sequences(
        pass, weights.packing,
        kernels::CountLoss{line_of(weights, tokens), pointer(gradient), pointer(logit_gradient)});
    weights.logits.gradient->add(logit_gradient);
  });
}

}  // namespace voxfit
