// Stacked bidirectional LSTMs with dropout between them, and no subsampling.

#include "voxfit/nn/encoder.h"
#include "voxfit/ops/elementwise.h"

namespace voxfit {
namespace {

class LstmEncoder final : public Encoder {
 public:
  LstmEncoder(Settings& settings, Parameters& parameters, int64_t bins)
      : dropout_(dropout_rate(settings, "model.dropout", 0.2)) {
    const int64_t layers = settings.integer("model.layers", 4, 1, kMostLayers);
    const int64_t width = settings.integer("model.width", 320, 1, kWidestLayer);
    for (int64_t layer = 0; layer < layers; ++layer) {
      layers_.push_back(
          parameters.lstm(concat("encoder.layers.", layer), layer == 0 ? bins : 2 * width, width, 2));
    }
  }

  int64_t width() const override { return 2 * layers_.back().width(); }
  int64_t frames_for(int64_t input_frames) const override { return input_frames; }

  Sequences encode(Pass& pass, const Sequences& features) const override {
    Var x = features.rows;
    for (const LstmLayer& layer : layers_) {
      const Dropout before{&layer == layers_.data() ? 0 : dropout_, Key{}.named(layer.input.weight->name)};
      x = pass.block(x, [&pass, &layer, before, packing = features.packing](const Var& input) {
        return lstm(pass, drop(pass, input, packing, before, pass.operand_type), packing, layer);
      });
    }
    return {x, features.packing};
  }

 private:
  float dropout_;
  std::vector<LstmLayer> layers_;
};

}  // namespace

std::unique_ptr<Encoder> make_lstm_encoder(Settings& settings, Parameters& parameters, int64_t bins) {
  return std::make_unique<LstmEncoder>(settings, parameters, bins);
}

}  // namespace voxfit
