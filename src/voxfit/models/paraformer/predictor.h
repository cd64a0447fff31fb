#pragma once

#include "voxfit/nn/encoder.h"
#include "voxfit/ops/firing.h"
#include "voxfit/ops/time_convolution.h"

namespace voxfit {

// Finds how much of a token each of the encoder's frames holds: FunASR's CifPredictorV2 or, with a second
// head at a finer step for timestamps, its V3.
class TokenPredictor {
 public:
  // Reads `model.predictor.*` and, with `timing`, `model.timing.*`.
  TokenPredictor(Settings& settings, Parameters& parameters, int64_t width, bool timing);

  struct Weights {
    FrameWeights tokens;
    std::optional<FrameWeights> timing;
  };

  Weights operator()(Pass& pass, const Sequences& encoded, bool with_timing) const;

  // How many tokens each sequence holds, when its text is not known: at most one for each frame, and that in
  // a dry run.
  std::vector<int64_t> counts(const FrameWeights& weights) const;

  int64_t timing_steps() const { return times_; }  // in a frame

 private:
  Taps taps_;
  FiringWeight weight_, timing_weight_;
  double tail_;
  Affine convolution_, output_;
  int64_t times_ = 0;
  bool times_from_convolution_ = false;
  Affine upsampling_, timing_output_;
  std::optional<LstmLayer> lstm_;
};

// All the frames' weights, on the host. Empty in a dry run.
std::vector<double> download(const FrameWeights& weights);

}  // namespace voxfit
