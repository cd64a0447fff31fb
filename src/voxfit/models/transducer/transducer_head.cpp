#include "voxfit/models/transducer/transducer_head.h"

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/decoding.h"
#include "voxfit/ops/linear.h"
#include "voxfit/ops/sequence_losses.h"

namespace voxfit {
namespace {

Activation read_activation(Settings& settings) {
  const std::string name = settings.choice("model.joint", {"tanh", "relu", "additive"});
  if (name == "additive") return Activation::kNone;
  return name == "tanh" ? Activation::kTanh : Activation::kRelu;
}

}  // namespace

class TransducerHead::DeviceScorer final : public TransducerScorer {
 public:
  DeviceScorer(const TransducerHead& head, Pass& pass, const Var& encoded, int64_t slots, int64_t classes)
      : head_(head),
        pass_(pass),
        classes_(classes),
        frames_(linear(pass, encoded, head.from_encoder_, {.in_fp32 = true}).value),
        states_(pass.zeros({slots, head.predictor_.state_width()})),
        predictions_(pass.empty({slots, head.width_})) {}

  void extend(const Extensions& extensions) override {
    const Tensor to = upload(extensions.to, pass_.device);
    const Tensor states = pass_.empty({std::ssize(extensions.labels), states_.size(1)});
    transfer(pass_.device, states_, states, {.from_rows = upload(extensions.from, pass_.device)});
    const Var predicted{head_.predictor_.advance(pass_, extensions.labels, states), nullptr};
    transfer(pass_.device, states, states_, {.to_rows = to});
    transfer(pass_.device, linear(pass_, predicted, head_.from_predictor_, {.in_fp32 = true}).value,
             predictions_, {.to_rows = to});
  }

  std::vector<Choice> score(const std::vector<int32_t>& frames, const std::vector<int32_t>& slots,
                            int count) override {
    return best_classes(pass_, join_pairs(pass_, frames_, frames, predictions_, slots, head_.activation_),
                        head_.output_, classes_, count);
  }

 private:
  const TransducerHead& head_;
  Pass& pass_;
  int64_t classes_;
  Tensor frames_, states_, predictions_;
};

TransducerHead::TransducerHead(Settings& settings, int beam)
    : predictor_(settings),
      activation_(read_activation(settings)),
      width_(settings.integer("model.joint_width", 640, 1, kWidestLayer)),
      search_{beam, static_cast<int>(settings.integer("decode.max_symbols", 10, 1, 1000))} {}

void TransducerHead::declare(Parameters& parameters, int64_t encoder_width, int64_t classes) {
  predictor_.declare(parameters, classes);
  from_encoder_ = parameters.linear("joint.encoder", encoder_width, width_);
  from_predictor_ = parameters.linear("joint.predictor", predictor_.width(), width_);
  if (activation_ == Activation::kNone) {
    output_.weight = parameters.factor("joint.output.weight", {classes, 2 * width_},
                                       {.spread = 1 / std::sqrt(static_cast<float>(2 * width_))});
  } else {
    output_ = parameters.classifier_with_blank("joint.output", width_, classes);
  }
}

Var TransducerHead::losses(Pass& pass, const Var& encoded, const Alignments& alignments) const {
  const bool additive = activation_ == Activation::kNone;
  const Var frames = linear(pass, encoded, from_encoder_, {.in_fp32 = !additive});
  const Var states = linear(pass, predictor_.predict(pass, alignments.history(), alignments.states()),
                            from_predictor_, {.in_fp32 = !additive});
  return additive ? additive_transducer_loss(pass, frames, states, alignments, *output_.weight)
                  : transducer_loss(pass, frames, states, alignments, output_, activation_);
}

std::vector<std::vector<Candidate>> TransducerHead::decode(Pass& pass, const Sequences& encoded,
                                                           int64_t classes) const {
  const int64_t utterances = encoded.packing.sequences();
  const auto count = static_cast<int>(std::min<int64_t>(search_.beam, classes - 1));
  DeviceScorer scorer(*this, pass, encoded.rows, utterances * search_.slots(), classes);
  if (!DryRun::active()) return search_.run(scorer, encoded.packing.host_offsets(), count);

  const std::vector<int32_t> extended(utterances * search_.beam);
  const std::vector<int32_t> pairs(utterances * search_.pairs());
  scorer.extend({extended, extended, extended});
  scorer.score(pairs, pairs, count);
  return {};
}

}  // namespace voxfit
