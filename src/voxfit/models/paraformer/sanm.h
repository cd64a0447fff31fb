#pragma once

#include "voxfit/nn/encoder.h"
#include "voxfit/ops/time_convolution.h"

namespace voxfit::sanm {

// The stacks of SAN-M (Gao et al., 2020), under FunASR's names. Their inputs and results are in fp32.

struct Sizes {
  // Reads `layers`, `heads`, `hidden`, `kernel`, `shift`, `dropout` and `attention_dropout` after `prefix`.
  Sizes(Settings& settings, const std::string& prefix, int64_t own_width, int64_t usual_layers,
        int64_t usual_hidden, int64_t usual_kernel);

  int64_t width, layers, heads, hidden, kernel, shift;
  float dropout, attention_dropout;
};

struct DecoderSizes : Sizes {
  DecoderSizes(Settings& settings, const std::string& prefix, int64_t own_width, int64_t usual_layers,
               int64_t usual_hidden, int64_t usual_kernel);

  int64_t attention_layers;  // the first so many attend; there are at least as many layers
  float memory_dropout;
};

class Encoder {
 public:
  Encoder(Parameters& parameters, const Sizes& sizes, int64_t input_width);

  Sequences operator()(Pass& pass, const Sequences& features) const;

 private:
  struct Layer {
    Layer(Parameters& parameters, const std::string& name, const Sizes& sizes, int64_t input_width);
    Var operator()(Pass& pass, const Var& x, const Packing& packing) const;

    Norm norm1;
    Affine in, out;
    MemoryBlock memory;
    Norm norm2;
    Affine up, down;
    Dropout in_attention, in_hidden, after_hidden;
    int heads;
  };

  std::vector<Layer> layers_;
  Norm norm_;
};

class Decoder {
 public:
  // With `contextual`, the last layer that attends does so to hotwords too.
  Decoder(Parameters& parameters, const std::string& name, const DecoderSizes& sizes,
          bool contextual = false);

  Var operator()(Pass& pass, const Sequences& tokens, const Sequences& memory,
                 const std::optional<Sequences>& hotwords = {}) const;

  // For each sequence and each row of its memory: the sum, over heads and tokens, of the attention that it
  // gets in the last layer that attends. Empty in a dry run.
  std::vector<std::vector<float>> attention_paid(Pass& pass, const Sequences& tokens,
                                                 const Sequences& memory) const;

 private:
  struct FeedForward {
    FeedForward(Parameters& parameters, const std::string& name, const Sizes& sizes);
    Var operator()(Pass& pass, const Var& x, const Packing& packing) const;

    Norm norm;
    Affine up;
    Norm inner_norm;
    Affine down;
    Dropout inside;
  };

  struct Attention {
    Attention(Parameters& parameters, const std::string& name, const Sizes& sizes);
    Var queries_of(Pass& pass, const Var& x) const;
    Var keys_and_values_of(Pass& pass, const Var& memory) const;
    Var attend(Pass& pass, const Sequences& x, const Sequences& memory) const;  // up to, but without, `out`

    Norm norm;
    Affine query, key_value, out;
    Dropout inside, after;
    int heads;
  };

  struct Layer {
    Layer(Parameters& parameters, const std::string& name, const DecoderSizes& sizes, bool attends);
    Var mix(Pass& pass, const Var& x, const Packing& packing) const;

    FeedForward feed_forward;
    Norm norm;
    MemoryBlock memory;
    std::optional<Attention> attention;
  };

  Var apply(Pass& pass, const Layer& layer, const Sequences& x, const Sequences& memory,
            const std::optional<Sequences>& hotwords) const;

  std::vector<Layer> layers_;
  int64_t attention_layers_;
  std::optional<Attention> hotword_attention_;
  Affine hotword_mix_;
  std::optional<FeedForward> last_;
  Norm norm_;
};

}  // namespace voxfit::sanm
