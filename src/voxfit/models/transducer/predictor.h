#pragma once

#include "voxfit/nn/encoder.h"

namespace voxfit {

// What a transducer knows of the labels so far: an LSTM over all of them or, `stateless`, a depthwise
// convolution over the last few (Ghodsi et al., 2020).
class Predictor {
 public:
  explicit Predictor(Settings& settings);
  void declare(Parameters& parameters, int64_t classes);

  int64_t width() const { return width_; }

  // One row for each of `history`, which holds every sequence's labels after a blank. In the type of the
  // products.
  Var predict(Pass& pass, const std::vector<int32_t>& history, const Packing& packing) const;

  // For decoding. A row of `states` [labels, state_width()] is fp32, zero before any input, and is updated.
  int64_t state_width() const;
  Tensor advance(Pass& pass, const std::vector<int32_t>& labels, const Tensor& states) const;

 private:
  Var convolve(Pass& pass, const Var& embedded, const Packing& packing) const;

  bool stateless_;
  int64_t width_;
  int64_t depth_;  // layers of the LSTM, or labels of context
  float dropout_;
  const Parameter* embedding_ = nullptr;
  std::vector<LstmLayer> layers_;
  Affine convolution_;
  Norm norm_;
};

}  // namespace voxfit
