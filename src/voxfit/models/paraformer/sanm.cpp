#include "voxfit/models/paraformer/sanm.h"

#include <algorithm>
#include <cmath>

#include "voxfit/ops/attention.h"
#include "voxfit/ops/elementwise.h"
#include "voxfit/ops/gemm.h"
#include "voxfit/ops/linear.h"
#include "voxfit/ops/norm.h"
#include "voxfit/ops/rearrange.h"

namespace voxfit::sanm {

namespace {

constexpr float kEpsilon = 1e-12F;

Dropout site(float rate, const std::string& name) { return {rate, Key{}.named(name)}; }

MemoryBlock memory_block(Parameters& parameters, const std::string& name, const Sizes& sizes, int64_t shift,
                         float inside) {
  const Parameter* weight = parameters.add(name + ".self_attn.fsmn_block.weight", {sizes.kernel, sizes.width},
                                           {.spread = 1 / std::sqrt(static_cast<float>(sizes.kernel))},
                                           {.shape = {sizes.width, 1, sizes.kernel}, .axes = {2, 1, 0}});
  return {weight, static_cast<int>((sizes.kernel - 1) / 2 + shift), site(inside, weight->name),
          site(sizes.dropout, name + ".self_attn")};
}

Affine without_bias(Parameters& parameters, const std::string& name, int64_t in, int64_t out,
                    StoredAs stored = {}) {
  return {parameters.factor(name + ".weight", {out, in}, {.spread = 1 / std::sqrt(static_cast<float>(in))},
                            std::move(stored))};
}

}  // namespace

Sizes::Sizes(Settings& settings, const std::string& prefix, int64_t own_width, int64_t usual_layers,
             int64_t usual_hidden, int64_t usual_kernel)
    : width(own_width),
      layers(settings.integer(prefix + "layers", usual_layers, 1, kMostLayers)),
      heads(settings.integer(prefix + "heads", 4, 1, 256)),
      hidden(settings.integer(prefix + "hidden", usual_hidden, 1, kWidestLayer)),
      kernel(settings.integer(prefix + "kernel", usual_kernel, 1, 255)),
      shift(settings.integer(prefix + "shift", 0, 0, kernel / 2)),
      dropout(dropout_rate(settings, prefix + "dropout", 0.1)),
      attention_dropout(dropout_rate(settings, prefix + "attention_dropout", 0.1)) {
  require_heads(width, heads, prefix + "heads");
}

DecoderSizes::DecoderSizes(Settings& settings, const std::string& prefix, int64_t own_width,
                           int64_t usual_layers, int64_t usual_hidden, int64_t usual_kernel)
    : Sizes(settings, prefix, own_width, usual_layers, usual_hidden, usual_kernel),
      attention_layers(settings.integer(prefix + "attention_layers", layers, 1, kMostLayers)),
      memory_dropout(dropout_rate(settings, prefix + "memory_dropout", 0.1)) {}

Encoder::Layer::Layer(Parameters& parameters, const std::string& name, const Sizes& sizes,
                      int64_t input_width)
    : norm1(parameters.norm(name + ".norm1", input_width, kEpsilon)),
      in(parameters.linear(name + ".self_attn.linear_q_k_v", input_width, 3 * sizes.width)),
      out(parameters.linear(name + ".self_attn.linear_out", sizes.width, sizes.width)),
      memory(memory_block(parameters, name, sizes, sizes.shift, sizes.attention_dropout)),
      norm2(parameters.norm(name + ".norm2", sizes.width, kEpsilon)),
      up(parameters.linear(name + ".feed_forward.w_1", sizes.width, sizes.hidden)),
      down(parameters.linear(name + ".feed_forward.w_2", sizes.hidden, sizes.width)),
      in_attention(site(sizes.attention_dropout, in.weight->name)),
      in_hidden(site(sizes.dropout, up.weight->name)),
      after_hidden(site(sizes.dropout, down.weight->name)),
      heads(static_cast<int>(sizes.heads)) {}

// x + dropout(memory(v) + attention) is taken as two sums under one mask. A layer that changes the width has
// no x.
Var Encoder::Layer::operator()(Pass& pass, const Var& x, const Packing& packing) const {
  Var branch = linear(pass, layer_norm(pass, x, norm1, pass.operand_type), in);
  Var sum = add_memory(pass, x.width() == out.bias->shape[0] ? x : Var{}, branch, packing, memory);
  branch = attention(pass, branch, packing, {heads, in_attention});
  sum = add_linear(pass, sum, branch, out, packing, memory.after);
  branch = layer_norm(pass, sum, norm2, pass.operand_type);
  branch =
      linear(pass, branch, up, {.activation = Activation::kRelu, .packing = &packing, .dropout = in_hidden});
  return add_linear(pass, sum, branch, down, packing, after_hidden);
}

Encoder::Encoder(Parameters& parameters, const Sizes& sizes, int64_t input_width) {
  if (input_width % 2 != 0 || input_width < 4)
    throw InputError("features.mel_bins times features.stack is ", input_width,
                     ", but must be even and at least 4.");
  layers_.emplace_back(parameters, "encoder.encoders0.0", sizes, input_width);
  for (int64_t layer = 0; layer + 1 < sizes.layers; ++layer)
    layers_.emplace_back(parameters, concat("encoder.encoders.", layer), sizes, sizes.width);
  norm_ = parameters.norm("encoder.after_norm", sizes.width, kEpsilon);
}

Sequences Encoder::operator()(Pass& pass, const Sequences& features) const {
  const Packing& packing = features.packing;
  Var x =
      with_sinusoids(pass, features.rows.value, packing, std::sqrt(static_cast<float>(norm_.bias->shape[0])));
  for (const Layer& layer : layers_)
    x = pass.block(x, [&pass, &layer, packing](const Var& input) { return layer(pass, input, packing); });
  return {layer_norm(pass, x, norm_, at::kFloat), packing};
}

Decoder::FeedForward::FeedForward(Parameters& parameters, const std::string& name, const Sizes& sizes)
    : norm(parameters.norm(name + ".norm1", sizes.width, kEpsilon)),
      up(parameters.linear(name + ".feed_forward.w_1", sizes.width, sizes.hidden)),
      inner_norm(parameters.norm(name + ".feed_forward.norm", sizes.hidden, kEpsilon)),
      down(without_bias(parameters, name + ".feed_forward.w_2", sizes.hidden, sizes.width)),
      inside(site(sizes.dropout, up.weight->name)) {}

Var Decoder::FeedForward::operator()(Pass& pass, const Var& x, const Packing& packing) const {
  Var branch = layer_norm(pass, x, norm, pass.operand_type);
  branch = linear(pass, branch, up,
                  {.activation = Activation::kRelu, .packing = &packing, .dropout = inside, .in_fp32 = true});
  return linear(pass, layer_norm(pass, branch, inner_norm, pass.operand_type), down, {.in_fp32 = true});
}

Decoder::Attention::Attention(Parameters& parameters, const std::string& name, const Sizes& sizes)
    : norm(parameters.norm(name + ".norm3", sizes.width, kEpsilon)),
      query(parameters.linear(name + ".src_attn.linear_q", sizes.width, sizes.width)),
      key_value(parameters.linear(name + ".src_attn.linear_k_v", sizes.width, 2 * sizes.width)),
      out(parameters.linear(name + ".src_attn.linear_out", sizes.width, sizes.width)),
      inside(site(sizes.attention_dropout, query.weight->name)),
      after(site(sizes.dropout, out.weight->name)),
      heads(static_cast<int>(sizes.heads)) {}

Var Decoder::Attention::queries_of(Pass& pass, const Var& x) const {
  return linear(pass, layer_norm(pass, x, norm, pass.operand_type), query);
}

// Each layer narrows the memory for itself, so that their gradients are summed in fp32.
Var Decoder::Attention::keys_and_values_of(Pass& pass, const Var& memory) const {
  return linear(pass, convert(pass, memory, pass.operand_type), key_value);
}

Var Decoder::Attention::attend(Pass& pass, const Sequences& x, const Sequences& memory) const {
  const Var queries = queries_of(pass, x.rows);
  return cross_attention(pass, queries, x.packing, keys_and_values_of(pass, memory.rows), memory.packing,
                         heads, inside);
}

Decoder::Layer::Layer(Parameters& parameters, const std::string& name, const DecoderSizes& sizes,
                      bool attends)
    : feed_forward(parameters, name, sizes),
      norm(parameters.norm(name + ".norm2", sizes.width, kEpsilon)),
      memory(memory_block(parameters, name, sizes, attends ? sizes.shift : 0, sizes.memory_dropout)) {
  if (attends) attention.emplace(parameters, name, sizes);
}

Var Decoder::Layer::mix(Pass& pass, const Var& x, const Packing& packing) const {
  return add_memory(pass, x, layer_norm(pass, feed_forward(pass, x, packing), norm, at::kFloat), packing,
                    memory);
}

Decoder::Decoder(Parameters& parameters, const std::string& name, const DecoderSizes& sizes, bool contextual)
    : attention_layers_(sizes.attention_layers) {
  for (int64_t layer = 0; layer < attention_layers_; ++layer) {
    const bool with_hotwords = contextual && layer + 1 == attention_layers_;
    layers_.emplace_back(
        parameters, with_hotwords ? name + ".last_decoder" : concat(name, ".decoders.", layer), sizes, true);
  }
  if (contextual) {
    hotword_attention_.emplace(parameters, name + ".bias_decoder", sizes);
    hotword_mix_ = without_bias(parameters, name + ".bias_output", 2 * sizes.width, sizes.width,
                                {.shape = {sizes.width, 2 * sizes.width, 1}});
  }
  for (int64_t layer = attention_layers_; layer < sizes.layers; ++layer)
    layers_.emplace_back(parameters, concat(name, ".decoders2.", layer - attention_layers_), sizes, false);
  last_.emplace(parameters, name + ".decoders3.0", sizes);
  norm_ = parameters.norm(name + ".after_norm", sizes.width, kEpsilon);
}

Var Decoder::apply(Pass& pass, const Layer& layer, const Sequences& x, const Sequences& memory,
                   const std::optional<Sequences>& hotwords) const {
  const Packing& packing = x.packing;
  const Sequences mixed{layer.mix(pass, x.rows, packing), packing};
  if (!layer.attention) return mixed.rows;
  const Attention& own = *layer.attention;
  const Var heard = own.attend(pass, mixed, memory);
  if (!hotword_attention_ || &layer != &layers_[attention_layers_ - 1])
    return add_linear(pass, mixed.rows, heard, own.out, packing, own.after);
  const Var expected =
      linear(pass, hotword_attention_->attend(pass, mixed, *hotwords), hotword_attention_->out,
             {.packing = &packing, .dropout = hotword_attention_->after});
  const Var both = linear(pass, join_columns(pass, {linear(pass, heard, own.out), expected}), hotword_mix_,
                          {.in_fp32 = true});
  return add_weighted(pass, mixed.rows, drop(pass, both, packing, own.after, at::kFloat));
}

Var Decoder::operator()(Pass& pass, const Sequences& tokens, const Sequences& memory,
                        const std::optional<Sequences>& hotwords) const {
  Var x = tokens.rows;
  for (const Layer& layer : layers_) {
    x = pass.block(x, [this, &pass, &layer, packing = tokens.packing, memory, hotwords](const Var& input) {
      return apply(pass, layer, {input, packing}, memory, hotwords);
    });
  }
  return layer_norm(pass, (*last_)(pass, x, tokens.packing), norm_, at::kFloat);
}

std::vector<std::vector<float>> Decoder::attention_paid(Pass& pass, const Sequences& tokens,
                                                        const Sequences& memory) const {
  Sequences x = tokens;
  for (int64_t layer = 0; layer + 1 < attention_layers_; ++layer)
    x.rows = apply(pass, layers_[layer], x, memory, {});
  const Layer& layer = layers_[attention_layers_ - 1];
  const Var queries = layer.attention->queries_of(pass, layer.mix(pass, x.rows, x.packing));
  const Var keys = layer.attention->keys_and_values_of(pass, memory.rows);
  const int64_t width = queries.width() / layer.attention->heads;
  const Tensor room = pass.empty({x.packing.longest(), memory.packing.longest()});

  std::vector<std::vector<float>> paid(DryRun::active() ? 0 : x.packing.sequences());
  for (int64_t sequence = 0; sequence < std::max<int64_t>(std::ssize(paid), 1); ++sequence) {
    const Matrix scores = Matrix(room).shaped(x.packing.length(sequence), memory.packing.length(sequence));
    std::vector<float> weights(scores.columns);
    for (int64_t head = 0; head < layer.attention->heads; ++head) {
      const auto own = [&](const Var& all, const Packing& packing) {
        return Matrix(all.value)
            .row_range(packing.offset(sequence), packing.length(sequence))
            .column_range(head * width, width);
      };
      gemm(pass.device, own(queries, x.packing), own(keys, memory.packing).transposed(), scores);
      for (int64_t row = 0; !paid.empty() && row < scores.rows; ++row) {
        copy_bytes(weights.data(), scores.row_range(row, 1).data, 4 * scores.columns, pass.device);
        const float top = std::ranges::max(weights);
        float sum = 0;
        for (float& weight : weights)
          sum += weight = std::exp((weight - top) / std::sqrt(static_cast<float>(width)));
        paid[sequence].resize(weights.size());
        for (size_t at = 0; at < weights.size(); ++at) paid[sequence][at] += weights[at] / sum;
      }
    }
  }
  return paid;
}

}  // namespace voxfit::sanm
