#include "voxfit/models/gpt2/network.h"

#include <cmath>
#include <numbers>

#include "voxfit/ops/elementwise.h"
#include "voxfit/ops/linear.h"
#include "voxfit/ops/norm.h"
#include "voxfit/ops/rearrange.h"

namespace voxfit {

Gpt2Network::Gpt2Network(Settings& settings, Parameters& parameters)
    : width_(settings.integer("model.width", 768, 1, kWidestLayer)),
      heads_(static_cast<int>(settings.integer("model.heads", 12, 1, 256))),
      tied_(settings.flag("model.tied", true)),
      initial_{.spread = std::numbers::sqrt3_v<float> *
                         static_cast<float>(settings.number("model.initial_deviation", 0.02, 0, 10))},
      after_embedding_{dropout_rate(settings, "model.embedding_dropout", 0.1), Key{}.named("wte")} {
  require_heads(width_, heads_, "model.heads");
  const int64_t count = settings.integer("model.layers", 12, 1, kMostLayers);
  const int64_t hidden = settings.integer("model.hidden", 4 * width_, 1, 4 * kWidestLayer);
  const auto epsilon = static_cast<float>(settings.number("model.epsilon", 1e-5, 0, 1));
  const float dropout = dropout_rate(settings, "model.dropout", 0.1);
  const float attention_dropout = dropout_rate(settings, "model.attention_dropout", 0.1);
  // So that the residual stream's variance does not grow with the depth.
  const Initial into_stream{.spread = initial_.spread / std::sqrt(2 * static_cast<float>(count))};
  const auto linear = [&](const std::string& name, int64_t in, int64_t out, Initial initial) {
    return Affine{
        parameters.factor(name + ".weight", {out, in}, initial, {.shape = {in, out}, .axes = {1, 0}}),
        parameters.add(name + ".bias", {out}, {})};
  };
  positions_ =
      parameters.add("wpe.weight", {settings.integer("model.positions", 1024, 2, 1 << 20), width_}, initial_);
  for (int64_t layer = 0; layer < count; ++layer) {
    const std::string name = concat("h.", layer, ".");
    layers_.push_back({parameters.norm(name + "ln_1", width_, epsilon),
                       linear(name + "attn.c_attn", width_, 3 * width_, initial_),
                       linear(name + "attn.c_proj", width_, width_, into_stream),
                       parameters.norm(name + "ln_2", width_, epsilon),
                       linear(name + "mlp.c_fc", width_, hidden, initial_),
                       linear(name + "mlp.c_proj", hidden, width_, into_stream),
                       {attention_dropout, Key{}.named(name + "attn")},
                       {dropout, Key{}.named(name + "attn.c_proj")},
                       {dropout, Key{}.named(name + "mlp")}});
  }
  norm_ = parameters.norm("ln_f", width_, epsilon);
}

void Gpt2Network::declare_for(Parameters& parameters, int64_t classes) {
  const auto table = [&](const std::string& name) {
    Parameter* parameter = parameters.embedding(name, classes, width_);
    parameter->initial = initial_;
    return parameter;
  };
  embedding_ = table("wte");
  output_ = tied_ ? embedding_ : table("lm_head");
}

Var Gpt2Network::operator()(Pass& pass, const std::vector<int32_t>& tokens,
                            const std::vector<int32_t>& positions, const Packing& packing,
                            const Attend& attend, Type type) const {
  Var x = embed(pass, *embedding_, tokens, at::kFloat);
  x = drop(pass, add_weighted(pass, x, embed(pass, *positions_, positions, at::kFloat)), packing,
           after_embedding_, at::kFloat);
  for (int64_t index = 0; index < layers(); ++index) {
    x = pass.block(x, [&pass, &layer = layers_[index], index, packing, attend](const Var& input) {
      Var branch = linear(pass, layer_norm(pass, input, layer.norm1, pass.operand_type), layer.in);
      branch = attend(index, branch, layer.in_attention);
      const Var sum = add_linear(pass, input, branch, layer.out, packing, layer.after_attention);
      branch = layer_norm(pass, sum, layer.norm2, pass.operand_type);
      branch = linear(pass, branch, layer.up, {.activation = Activation::kGelu});
      return add_linear(pass, sum, branch, layer.down, packing, layer.after_hidden);
    });
  }
  return layer_norm(pass, x, norm_, type);
}

}  // namespace voxfit
