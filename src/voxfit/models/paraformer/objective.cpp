#include "voxfit/models/paraformer/objective.h"

#include <algorithm>
#include <numeric>

#include "voxfit/ops/cross_entropy.h"
#include "voxfit/ops/elementwise.h"
#include "voxfit/ops/rearrange.h"
#include "voxfit/ops/sequence_losses.h"

namespace voxfit {

struct ParaformerObjective::Inputs {
  const Sequences& encoded;
  Sequences fired;
  std::vector<int32_t> labels;  // of the fired rows
  std::optional<Sequences> hotwords;
};

ParaformerObjective::ParaformerObjective(Settings& settings, const ParaformerNetwork& network)
    : network_(network),
      with_end_(settings.flag("model.end_token", true)),
      per_token_(settings.flag("loss.per_token", true)),
      smoothing_(static_cast<float>(settings.number("loss.smoothing", 0.1, 0, 0.99))),
      count_weight_(static_cast<float>(settings.number("loss.count_weight", 1, 0, 100))),
      glancing_(static_cast<float>(settings.number("loss.glancing", 0.75, 0, 1))) {
  if (network.takes_hotwords()) hotword_group_ = settings.integer("loss.hotword_group", 32, 1, 1024);
  if (!network.is_seaco()) return;
  hotword_smoothing_ = static_cast<float>(settings.number("loss.hotword_smoothing", 0.1, 0, 0.99));
  decoder_weight_ = static_cast<float>(settings.number("loss.decoder_weight", 0.01, 0, 100));
}

std::shared_ptr<const ParaformerObjective::Context> ParaformerObjective::context_for(const Dataset& dataset,
                                                                                     const Step& step) const {
  double total = 0;
  double tokens = 0;
  for (const Example& example : step.examples) {
    total += denominator(example);
    tokens += static_cast<double>(example.size.target);
  }
  auto context = std::make_shared<Context>();
  context->per_utterance = static_cast<float>(total / static_cast<double>(step.examples.size()));
  context->per_spoken_token = static_cast<float>(total / tokens);
  if (network_.takes_hotwords()) context->hotwords.emplace(dataset, step, hotword_group_);
  return context;
}

Sequences ParaformerObjective::hotwords_of(Pass& pass, const MicroBatch& batch, const Context& context,
                                           const Packing& like) const {
  // At worst, every example of a micro-batch is from another group.
  const std::vector largest(context.hotwords ? 0 : batch.examples.size(),
                            DrawnHotwords::largest(hotword_group_));
  std::vector<const HotwordList*> lists(batch.examples.size());
  for (size_t at = 0; at < lists.size(); ++at)
    lists[at] = context.hotwords ? &context.hotwords->list_of(batch.examples[at]) : &largest[at];
  return network_.hotword_encoder(pass, lists).for_examples(pass, like);
}

// The glancing sampler: the more tokens a first pass gets wrong, the more of the fired vectors, anywhere in
// the utterance, are replaced by their true tokens' embeddings.
Var ParaformerObjective::glanced(Pass& pass, const Inputs& inputs) const {
  if (!pass.training || glancing_ == 0) return inputs.fired.rows;
  const Packing first_pass = inputs.fired.packing.rekeyed("glancing");
  std::vector<int32_t> guesses;
  pass.without_gradients([&] {
    guesses = likeliest_classes(
        pass, network_.decoder(pass, {inputs.fired.rows, first_pass}, inputs.encoded, inputs.hotwords),
        network_.output);
  });
  std::vector<int32_t> rows;
  for (int64_t sequence = 0; sequence < first_pass.sequences(); ++sequence) {
    std::vector<int32_t> own(first_pass.length(sequence));
    std::iota(own.begin(), own.end(), first_pass.offset(sequence));
    const auto wrong = std::ranges::count_if(
        own, [&](int32_t row) { return guesses.empty() || guesses[row] != inputs.labels[row]; });
    const Key key = first_pass.key(sequence).named("places");
    std::ranges::sort(own, {}, [&](int32_t row) { return key.at(row - first_pass.offset(sequence)).bits; });
    rows.insert(rows.end(), own.begin(),
                own.begin() + static_cast<int64_t>(static_cast<float>(wrong) * glancing_));
  }
  if (rows.empty()) return inputs.fired.rows;
  std::vector<int32_t> tokens(rows.size());
  std::ranges::transform(rows, tokens.begin(), [&](int32_t row) { return inputs.labels[row]; });
  return replace_rows(pass, inputs.fired.rows, rows, embed(pass, *network_.embedding, tokens, at::kFloat));
}

Var ParaformerObjective::decoder_loss(Pass& pass, const Inputs& inputs, float weight) const {
  const Packing& packing = inputs.fired.packing;
  const Var decoded =
      network_.decoder(pass, {glanced(pass, inputs), packing}, inputs.encoded, inputs.hotwords);
  return cross_entropy(pass, convert(pass, decoded, pass.operand_type), packing, network_.output,
                       inputs.labels, smoothing_, weight);
}

Var ParaformerObjective::hotword_loss(Pass& pass, const Inputs& inputs, const MicroBatch& batch,
                                      const Context& context) const {
  const Sequences fired{inputs.fired.rows, inputs.fired.packing.rekeyed("hotwords")};
  std::vector<int32_t> labels(inputs.labels.size(), kNoLabel);
  for (int64_t sequence = 0; context.hotwords && sequence < fired.packing.sequences(); ++sequence) {
    const Example& example = batch.examples[sequence];
    for (int64_t position = 0; position < example.size.target; ++position) {
      const int64_t row = fired.packing.offset(sequence) + position;
      labels[row] =
          context.hotwords->is_in_a_hotword(example, position) ? inputs.labels[row] : network_.no_hotword;
    }
  }
  const Var decoded = network_.decoder(pass, fired, inputs.encoded);
  const Var attended = network_.attend_to_hotwords(pass, fired, decoded, *inputs.hotwords);
  return cross_entropy(pass, convert(pass, attended, pass.operand_type), fired.packing,
                       network_.hotword_output, labels, hotword_smoothing_, context.per_spoken_token);
}

Var ParaformerObjective::operator()(Pass& pass, const MicroBatch& batch, const Sequences& encoded,
                                    const TokenPredictor::Weights& weights) const {
  const Context of_dry_run;
  const Context& context = batch.context ? static_cast<const Context&>(*batch.context) : of_dry_run;
  std::vector<int32_t> labels;
  std::vector<int64_t> lengths;
  for (const std::vector<int32_t>& target : batch.targets) {
    std::ranges::copy(target, std::back_inserter(labels));
    if (with_end_) labels.push_back(kEndToken);
    lengths.push_back(labels_for(std::ssize(target)));
  }
  const Packing tokens = encoded.packing.resized(lengths);
  Inputs inputs{encoded,
                {integrate_and_fire(pass, encoded.rows, weights.tokens, tokens, true), tokens},
                std::move(labels)};
  if (network_.takes_hotwords()) inputs.hotwords = hotwords_of(pass, batch, context, tokens);

  if (network_.is_seaco()) {
    const Var losses = hotword_loss(pass, inputs, batch, context);
    return decoder_weight_ == 0 ? losses
                                : add_weighted(pass, losses, decoder_loss(pass, inputs, decoder_weight_));
  }
  Var losses = decoder_loss(pass, inputs, 1 - network_.ctc_weight);
  losses = add_weighted(pass, losses, count_loss(pass, weights.tokens, tokens), count_weight_);
  if (weights.timing)
    losses = add_weighted(pass, losses, count_loss(pass, *weights.timing, tokens), count_weight_ / 2);
  if (network_.ctc_weight == 0) return losses;
  std::vector<std::vector<int32_t>> spoken = batch.targets;
  for (std::vector<int32_t>& target : spoken)
    std::ranges::replace(target, int32_t{kBlankToken}, int32_t{kStartToken});
  const Var aligned = ctc_loss(pass, convert(pass, encoded.rows, pass.operand_type),
                               Alignments(pass.device, encoded.packing, spoken), network_.ctc_output);
  return add_weighted(pass, losses, aligned, network_.ctc_weight * context.per_utterance);
}

}  // namespace voxfit
