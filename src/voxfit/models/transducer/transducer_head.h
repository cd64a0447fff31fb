#pragma once

#include "voxfit/eval/transducer_search.h"
#include "voxfit/models/transducer/predictor.h"
#include "voxfit/ops/alignments.h"

namespace voxfit {

// All of a transducer but its encoder: the predictor, the joint, and the search.
class TransducerHead {
 public:
  TransducerHead(Settings& settings, int beam);
  void declare(Parameters& parameters, int64_t encoder_width, int64_t classes);

  Var losses(Pass& pass, const Var& encoded, const Alignments& alignments) const;

  // Each utterance's candidates, made of the first `classes` of the model's.
  std::vector<std::vector<Candidate>> decode(Pass& pass, const Sequences& encoded, int64_t classes) const;

 private:
  class DeviceScorer;

  Predictor predictor_;
  kernels::Activation activation_;  // none: the joint is additive
  int64_t width_;
  TransducerSearch search_;
  Affine from_encoder_, from_predictor_, output_;
};

}  // namespace voxfit
