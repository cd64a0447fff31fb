#include "voxfit/models/paraformer/network.h"

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/decoding.h"
#include "voxfit/ops/elementwise.h"

namespace voxfit {

ParaformerNetwork::ParaformerNetwork(Settings& settings, Parameters& parameters, int64_t input_width)
    : variant(settings.choice("model.variant", {"plain", "bicif", "contextual", "seaco"})),
      width(settings.integer("model.width", 512, 2, kWidestLayer)),
      encoder(parameters, sanm::Sizes(settings, "model.", width, 50, 2048, 11), input_width),
      predictor(settings, parameters, width, variant == "bicif" || is_seaco()),
      decoder(parameters, "decoder", sanm::DecoderSizes(settings, "model.decoder.", width, 16, 2048, 11),
              is_contextual()),
      ctc_weight(static_cast<float>(settings.number("model.ctc_weight", 0, 0, 0.99))) {
  for (int layer = 0; takes_hotwords() && layer < (is_seaco() ? 2 : 1); ++layer)
    hotword_encoder.layers.push_back(parameters.torch_lstm("bias_encoder", layer, width, width, 1));
  if (is_contextual()) shares_embedding = settings.flag("model.shared_hotword_embedding", false);
  if (!is_seaco()) return;
  hotword_decoder.emplace(parameters, "seaco_decoder",
                          sanm::DecoderSizes(settings, "model.hotword_decoder.", width, 6, 1024, 21));
  no_hotword = static_cast<int32_t>(settings.integer("model.no_hotword_token", kStartToken, 0));
}

void ParaformerNetwork::declare_for(Parameters& parameters, int64_t classes) {
  hotword_encoder.embedding = embedding = parameters.embedding("decoder.embed.0", classes, width);
  output = parameters.classifier("decoder.output_layer", width, classes);
  if (ctc_weight > 0) ctc_output = parameters.classifier("ctc.ctc_lo", width, classes);
  if (is_contextual()) {
    const Parameter* own = parameters.embedding("bias_embed", classes, width);
    if (!shares_embedding) hotword_encoder.embedding = own;
  }
  if (!is_seaco()) return;
  hotword_output = parameters.classifier("hotword_output_layer", width, classes);
  if (no_hotword >= classes)
    throw InputError("model.no_hotword_token is ", no_hotword, ", but there are only ", classes,
                     " tokens. Choose one that no text uses.");
}

Var ParaformerNetwork::attend_to_hotwords(Pass& pass, const Sequences& fired, const Var& decoded,
                                          const Sequences& hotwords) const {
  const Var by_sound = (*hotword_decoder)(pass, fired, hotwords);
  return add_weighted(pass, by_sound,
                      (*hotword_decoder)(pass, {decoded, fired.packing.rekeyed("decoded")}, hotwords));
}

std::vector<int32_t> likeliest_classes(Pass& pass, const Var& x, Affine output) {
  const std::vector<Choice> choices = best_classes(pass, as_type(pass.device, x.value, pass.operand_type),
                                                   output, output.weight->shape[0], 1);
  std::vector<int32_t> classes(choices.size() / 2);
  for (size_t row = 0; row < classes.size(); ++row)
    classes[row] = choices[2 * row + (choices[2 * row + 1].score > choices[2 * row].score ? 1 : 0)].label;
  return classes;
}

}  // namespace voxfit
