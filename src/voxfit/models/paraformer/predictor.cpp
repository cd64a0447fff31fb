#include "voxfit/models/paraformer/predictor.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "voxfit/ops/elementwise.h"
#include "voxfit/ops/linear.h"

namespace voxfit {

namespace {

FiringWeight weight_under(Settings& settings, const std::string& prefix, double scale, double floor) {
  return {static_cast<float>(settings.number(prefix + "scale", scale, 1e-3, 1)),
          static_cast<float>(settings.number(prefix + "floor", floor, 0, 1))};
}

}  // namespace

TokenPredictor::TokenPredictor(Settings& settings, Parameters& parameters, int64_t width, bool timing)
    : weight_(weight_under(settings, "model.predictor.", 1, 0)),
      tail_(settings.number("decode.tail", 0.45, 0, 1)) {
  taps_.past = static_cast<int>(settings.integer("model.predictor.left", 1, 0, 32));
  taps_.count = taps_.past + 1 + static_cast<int>(settings.integer("model.predictor.right", 1, 0, 32));
  convolution_ = parameters.convolution("predictor.cif_conv1d", width, width, taps_.count);
  output_ = parameters.linear("predictor.cif_output", width, 1);
  if (!timing) return;

  timing_weight_ = weight_under(settings, "model.timing.", 0.25, 0.01);
  times_ = settings.integer("model.timing.steps", 3, 1, 16);
  times_from_convolution_ = settings.flag("model.timing.from_convolution", false);
  upsampling_ = parameters.affine("predictor.upsample_cnn", {times_ * width, width}, width, times_ * width,
                                  {.shape = {width, width, times_}, .axes = {2, 1, 0}});
  if (settings.choice("model.timing.layers", {"cnn_blstm", "cnn"}) == "cnn_blstm")
    lstm_ = parameters.torch_lstm("predictor.blstm", 0, width, width, 2);
  timing_output_ = parameters.linear("predictor.cif_output2", lstm_ ? 2 * width : width, 1);
}

TokenPredictor::Weights TokenPredictor::operator()(Pass& pass, const Sequences& encoded,
                                                   bool with_timing) const {
  const Packing& packing = encoded.packing;
  const Var frames = convert(pass, encoded.rows, pass.operand_type);
  const Var convolved = rectified_convolution(pass, frames, packing, convolution_, taps_);
  Weights weights{{linear(pass, convolved, output_, {.in_fp32 = true}), packing, weight_}};
  if (!with_timing || times_ == 0) return weights;

  std::vector<int64_t> lengths(packing.sequences());
  for (int64_t sequence = 0; sequence < packing.sequences(); ++sequence)
    lengths[sequence] = times_ * packing.length(sequence);
  const Packing finer = packing.resized(lengths);
  const Var logits = pass.block(times_from_convolution_ ? convolved : frames, [this, &pass,
                                                                               finer](const Var& input) {
    const Var steps = upsample(pass, input, upsampling_);
    return linear(pass, lstm_ ? lstm(pass, steps, finer, *lstm_) : steps, timing_output_, {.in_fp32 = true});
  });
  weights.timing = {logits, finer, timing_weight_};
  return weights;
}

std::vector<int64_t> TokenPredictor::counts(const FrameWeights& weights) const {
  const Packing& packing = weights.packing;
  const std::vector<double> all = download(weights);
  std::vector<int64_t> found(packing.sequences());
  for (int64_t sequence = 0; sequence < packing.sequences(); ++sequence) {
    found[sequence] = packing.length(sequence);
    if (DryRun::active()) continue;
    const double sum = std::accumulate(all.begin() + packing.offset(sequence),
                                       all.begin() + packing.offset(sequence + 1), tail_);
    found[sequence] = std::isfinite(sum) ? std::min(found[sequence], static_cast<int64_t>(sum)) : 0;
  }
  return found;
}

std::vector<double> download(const FrameWeights& weights) {
  const std::vector<float> logits = download<float>(weights.logits.value);
  std::vector<double> values(logits.size());
  std::ranges::transform(logits, values.begin(), weights.weight);
  return values;
}

}  // namespace voxfit
