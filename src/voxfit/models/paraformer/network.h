#pragma once

#include "voxfit/models/paraformer/hotwords.h"
#include "voxfit/models/paraformer/predictor.h"
#include "voxfit/models/paraformer/sanm.h"

namespace voxfit {

// The layers of a Paraformer (Gao et al., 2022) in any of FunASR's four variants.
struct ParaformerNetwork {
  // Reads `model.*`.
  ParaformerNetwork(Settings& settings, Parameters& parameters, int64_t input_width);

  // The layers whose size is the vocabulary's.
  void declare_for(Parameters& parameters, int64_t classes);

  bool is_contextual() const { return variant == "contextual"; }
  bool is_seaco() const { return variant == "seaco"; }
  bool takes_hotwords() const { return is_contextual() || is_seaco(); }

  // SeACo's second decoder, on the fired vectors and on the main decoder's result, summed.
  Var attend_to_hotwords(Pass& pass, const Sequences& fired, const Var& decoded,
                         const Sequences& hotwords) const;

  std::string variant;
  int64_t width;
  sanm::Encoder encoder;
  TokenPredictor predictor;
  sanm::Decoder decoder;
  float ctc_weight;
  const Parameter* embedding = nullptr;
  Affine output, ctc_output;

  HotwordEncoder hotword_encoder;
  bool shares_embedding = true;  // the hotwords with the decoder
  std::optional<sanm::Decoder> hotword_decoder;
  Affine hotword_output;
  int32_t no_hotword = kStartToken;  // SeACo's class for a token outside any hotword
};

// The likeliest class for each row of x, which is in fp32. Empty in a dry run.
std::vector<int32_t> likeliest_classes(Pass& pass, const Var& x, Affine output);

}  // namespace voxfit
