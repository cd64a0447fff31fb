#include "voxfit/models/transducer/predictor.h"

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/elementwise.h"
#include "voxfit/ops/norm.h"
#include "voxfit/ops/rearrange.h"
#include "voxfit/ops/time_convolution.h"

namespace voxfit {

Predictor::Predictor(Settings& settings)
    : stateless_(settings.choice("model.predictor", {"lstm", "stateless"}) == "stateless"),
      width_(settings.integer("model.predictor_width", 640, 1, kWidestLayer)),
      dropout_(dropout_rate(settings, "model.predictor_dropout", 0.1)) {
  const int64_t layers = settings.integer("model.predictor_layers", 1, 1, kMostLayers);
  const int64_t context = settings.integer("model.predictor_context", 2, 1, 64);
  depth_ = stateless_ ? context : layers;
}

void Predictor::declare(Parameters& parameters, int64_t classes) {
  embedding_ = parameters.embedding("predictor.embedding", classes, width_);
  if (stateless_) {
    convolution_ = parameters.depthwise("predictor.depthwise", depth_, width_);
    norm_ = parameters.norm("predictor.norm", width_);
    return;
  }
  for (int64_t layer = 0; layer < depth_; ++layer)
    layers_.push_back(parameters.lstm(concat("predictor.layers.", layer), width_, width_, 1));
}

Var Predictor::convolve(Pass& pass, const Var& embedded, const Packing& packing) const {
  const Var mixed =
      depthwise_convolution(pass, embedded, packing, convolution_, static_cast<int>(depth_ - 1));
  return layer_norm(pass, mixed, norm_, pass.operand_type, kernels::Activation::kSwish);
}

Var Predictor::predict(Pass& pass, const std::vector<int32_t>& history, const Packing& packing) const {
  Key site = Key{}.named("predictor");
  const auto dropped = [&](const Var& x) {
    return drop(pass, x, packing, {dropout_, site = site.at(0)}, pass.operand_type);
  };
  Var x = dropped(embed(pass, *embedding_, history, pass.operand_type));
  if (stateless_) return dropped(convolve(pass, x, packing));
  for (const LstmLayer& layer : layers_) x = dropped(lstm(pass, x, packing, layer));
  return x;
}

// A state is the last few embeddings, oldest first, or each layer's hidden state and cell.
int64_t Predictor::state_width() const { return (stateless_ ? 1 : 2) * depth_ * width_; }

Tensor Predictor::advance(Pass& pass, const std::vector<int32_t>& labels, const Tensor& states) const {
  Tensor x = embed(pass, *embedding_, labels, pass.operand_type).value;
  if (!stateless_) {
    for (int64_t layer = 0; layer < depth_; ++layer)
      x = lstm_advance(pass, x, layers_[layer], Matrix(states).column_range(2 * layer * width_, 2 * width_));
    return x;
  }
  const auto column = [&](const Matrix& rows, int64_t index) {
    return rows.column_range(index * width_, width_);
  };
  for (int64_t index = 1; index < depth_; ++index)
    transfer(pass.device, column(states, index), column(states, index - 1));
  transfer(pass.device, x, column(states, depth_ - 1));
  const Packing windows(pass.device, std::vector<int64_t>(labels.size(), depth_),
                        std::vector<Key>(labels.size()));
  const Tensor all = convolve(pass, {states.view({-1, width_}), nullptr}, windows).value;
  transfer(pass.device, column(Matrix(all).shaped(x.size(0), state_width()), depth_ - 1), x);
  return x;
}

}  // namespace voxfit
