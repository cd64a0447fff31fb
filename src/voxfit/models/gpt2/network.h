#pragma once

#include "voxfit/nn/encoder.h"

namespace voxfit {

// GPT-2 (Radford et al., 2019), stored under the names and shapes of Transformers.
class Gpt2Network {
 public:
  // Reads `model.*`.
  Gpt2Network(Settings& settings, Parameters& parameters);

  // The layers whose size is the vocabulary's.
  void declare_for(Parameters& parameters, int64_t classes);

  int64_t width() const { return width_; }
  int64_t positions() const { return positions_->shape[0]; }
  int64_t layers() const { return std::ssize(layers_); }
  int heads() const { return heads_; }
  Affine output() const { return {output_}; }

  // A layer's attention, from its rows [q | k | v].
  using Attend = std::function<Var(int64_t layer, const Var& projected, Dropout dropout)>;

  // The last norm's result for tokens at these positions, in `type`. `attend` is kept until the backward
  // pass.
  Var operator()(Pass& pass, const std::vector<int32_t>& tokens, const std::vector<int32_t>& positions,
                 const Packing& packing, const Attend& attend, Type type) const;

 private:
  struct Layer {
    Norm norm1;
    Affine in, out;
    Norm norm2;
    Affine up, down;
    Dropout in_attention, after_attention, after_hidden;
  };

  int64_t width_;
  int heads_;
  bool tied_;
  Initial initial_;
  Dropout after_embedding_;
  const Parameter *positions_ = nullptr, *embedding_ = nullptr, *output_ = nullptr;
  std::vector<Layer> layers_;
  Norm norm_;
};

}  // namespace voxfit
