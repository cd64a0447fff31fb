#pragma once

#include "voxfit/nn/encoder.h"
#include "voxfit/ops/time_convolution.h"

namespace voxfit {

// ECAPA-TDNN (Desplanques et al., 2020) as 3D-Speaker builds it, under its names.
class EcapaNetwork {
 public:
  // Reads `model.*`.
  EcapaNetwork(Settings& settings, Parameters& parameters, int64_t bins);

  int64_t embedding_width() const { return output_.bias->shape[0]; }

  // Convolutions reflect at the ends, which takes so many frames.
  int64_t fewest_frames() const { return blocks_.back().slices.front().taps.dilation + 1; }

  // [sequences, embedding_width], in fp32. In training, the sequences share their norms' statistics.
  Var operator()(Pass& pass, const Sequences& features) const;

 private:
  // Convolution, ReLU, BatchNorm.
  struct Unit {
    Unit(Parameters& parameters, const std::string& name, int64_t in, int64_t out, int kernel = 1,
         int dilation = 1);
    Var operator()(Pass& pass, const Var& x, const Packing& packing) const;

    Taps taps;
    Affine convolution;
    BatchNorm norm;
  };

  // Res2Net between two units, with squeeze and excitation.
  struct Block {
    Block(Parameters& parameters, const std::string& name, int64_t width, int64_t squeezed, int dilation);
    Var operator()(Pass& pass, const Var& x, const Packing& packing) const;

    Unit first;
    std::vector<Unit> slices;
    Unit last;
    Affine squeeze, excite;
  };

  Var pool(Pass& pass, const Var& x, const Packing& packing) const;

  std::optional<Unit> stem_, aggregation_, attention_;
  std::vector<Block> blocks_;
  Affine attention_output_, output_;
  BatchNorm pooled_norm_;
};

}  // namespace voxfit
