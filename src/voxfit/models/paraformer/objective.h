#pragma once

#include "voxfit/models/paraformer/network.h"

namespace voxfit {

// What a Paraformer is trained to lower, as FunASR has it for a batch that is the whole step.
class ParaformerObjective {
 public:
  struct Context : StepContext {
    // What the step's denominator is to its count of utterances, and to its count of tokens without the
    // end's.
    float per_utterance = 1, per_spoken_token = 1;
    std::optional<DrawnHotwords> hotwords;
  };

  // Reads `loss.*`.
  ParaformerObjective(Settings& settings, const ParaformerNetwork& network);

  int64_t labels_for(int64_t tokens) const { return tokens + (with_end_ ? 1 : 0); }
  double denominator(const Example& example) const {
    return per_token_ ? static_cast<double>(labels_for(example.size.target)) : 1;
  }
  std::shared_ptr<const Context> context_for(const Dataset& dataset, const Step& step) const;

  // Whether the loss uses the predictor's second head.
  bool trains_timing() const { return !network_.is_seaco(); }

  // [examples, 1]
  Var operator()(Pass& pass, const MicroBatch& batch, const Sequences& encoded,
                 const TokenPredictor::Weights& weights) const;

 private:
  struct Inputs;

  Sequences hotwords_of(Pass& pass, const MicroBatch& batch, const Context& context,
                        const Packing& like) const;
  Var glanced(Pass& pass, const Inputs& inputs) const;
  Var decoder_loss(Pass& pass, const Inputs& inputs, float weight) const;
  Var hotword_loss(Pass& pass, const Inputs& inputs, const MicroBatch& batch, const Context& context) const;

  const ParaformerNetwork& network_;
  bool with_end_, per_token_;
  float smoothing_, count_weight_, glancing_;
  float hotword_smoothing_ = 0, decoder_weight_ = 0;
  int64_t hotword_group_ = 0;
};

}  // namespace voxfit
