#include "voxfit/models/paraformer/paraformer.h"

#include <algorithm>

#include "voxfit/eval/error_rates.h"
#include "voxfit/models/paraformer/objective.h"
#include "voxfit/models/paraformer/transcript.h"
#include "voxfit/task/speech_data.h"

namespace voxfit {

namespace {

class Paraformer final : public Task {
 public:
  Paraformer(Settings& settings, const Host& host)
      : data_(settings, host, token_scheme(settings.text("seg_dict"))),
        network_(settings, parameters_, data_.bins()),
        objective_(settings, network_),
        stated_classes_(settings.integer("model.vocab_size", 0, 0, 1 << 22)),
        hotword_setting_(settings.text("decode.hotwords")) {
    if (!hotword_setting_.empty() && !network_.takes_hotwords())
      throw InputError(
          "decode.hotwords is set, but only a contextual or a SeACo model takes hotwords. Leave it out.");
  }

  void learn_vocabulary(const DataSource& training) override {
    data_.learn_vocabulary(training);
    declare_for_vocabulary();
  }

  void load_vocabulary(const Path& run_folder) override {
    data_.load_vocabulary(run_folder);
    declare_for_vocabulary();
  }

  void begin_training() override { data_.measure_features(); }
  void save_vocabulary(const Path& run_folder) const override { data_.save_vocabulary(run_folder); }

  std::unique_ptr<Dataset> open(const DataSource& source) override {
    return data_.open(source, [this](const Utterance& utterance) -> std::string {
      if (utterance.tokens == 0)
        return "has an empty transcript, but a Paraformer needs at least one token. Fill it in, or leave the "
               "clip out.";
      const int64_t needed = objective_.labels_for(utterance.tokens);
      if (utterance.fewest_frames >= needed) return "";
      return concat("has ", utterance.tokens, " tokens but only ", utterance.fewest_frames,
                    " frames; a Paraformer needs ", needed,
                    ". Check that the transcript is this clip's, or use longer tokens.");
    });
  }

  Parameters& parameters() override { return parameters_; }
  int64_t input_width() const override { return data_.bins(); }
  double loss_denominator(const Example& example) const override { return objective_.denominator(example); }

  std::shared_ptr<const StepContext> context_for(const Steps& steps, const Step& step) const override {
    return objective_.context_for(steps.dataset(), step);
  }

  Var losses(Pass& pass, const MicroBatch& batch) const override {
    const Sequences encoded = encode(pass, batch);
    return objective_(pass, batch, encoded, network_.predictor(pass, encoded, objective_.trains_timing()));
  }

  Outcome predict(Pass& pass, const MicroBatch& batch, bool with_losses) const override {
    const Sequences encoded = encode(pass, batch);
    const TokenPredictor::Weights weights =
        network_.predictor(pass, encoded, !with_losses || objective_.trains_timing());
    Outcome outcome;
    if (with_losses) outcome.losses = download<float>(objective_(pass, batch, encoded, weights).value);
    const std::vector<double> timing = weights.timing ? download(*weights.timing) : std::vector<double>();
    for (const std::vector<int32_t>& ids : decode(pass, encoded, weights.tokens)) {
      // Scoring takes the words as they were said, not as abbreviations.
      if (with_losses) {
        outcome.outputs.push_back({tokens_->decode(ids)});
      } else if (weights.timing) {
        const Packing& steps = weights.timing->packing;
        const int64_t sequence = std::ssize(outcome.outputs);
        const std::vector<TimedWord> times = token_times(
            std::span(timing).subspan(steps.offset(sequence), steps.length(sequence)), std::ssize(ids),
            data_.front_end().frame_seconds() / static_cast<double>(network_.predictor.timing_steps()));
        outcome.outputs.push_back(transcript_of(*tokens_, ids, &times));
      } else {
        outcome.outputs.push_back(transcript_of(*tokens_, ids, nullptr));
      }
    }
    return outcome;
  }

  std::unique_ptr<Scorer> make_scorer(const Dataset& dataset) const override {
    return std::make_unique<ErrorRates>(dataset, tokens_->ignores_case());
  }

  void export_to(const Path& folder) const override {
    tokens_->export_to(folder);
    if (const std::optional<Cmvn>& cmvn = data_.front_end().cmvn())
      write_file(folder / "am.mvn", cmvn->text());
  }

 private:
  TokenScheme token_scheme(const Path& dictionary) {
    return {[dictionary](const std::string& tokens, const Index* training) {
              return ParaformerTokens::file_for(tokens, dictionary, training);
            },
            [this](const Path& file) { return tokens_ = std::make_shared<const ParaformerTokens>(file); }};
  }

  void declare_for_vocabulary() {
    if (tokens_ && stated_classes_ > 0 && stated_classes_ != tokens_->size()) {
      throw InputError("model.vocab_size is ", stated_classes_, ", but there are ", tokens_->size(),
                       " tokens. It is only for a plan without them; leave it out.");
    }
    network_.declare_for(parameters_, stated_classes_ > 0 ? std::max<int64_t>(stated_classes_, kEndToken + 1)
                                                          : data_.vocabulary_size());
    if (tokens_) hotwords_ = listed_hotwords(hotword_setting_, *tokens_);
  }

  Sequences encode(Pass& pass, const MicroBatch& batch) const {
    return network_.encoder(pass, {batch.inputs_for(pass, data_.bins()), batch.packing_for(pass)});
  }

  // Each utterance's tokens, without the special ones. None in a dry run.
  std::vector<std::vector<int32_t>> decode(Pass& pass, const Sequences& encoded,
                                           const FrameWeights& weights) const {
    const std::vector<int64_t> counts = network_.predictor.counts(weights);
    std::vector<int64_t> lengths = counts;
    std::ranges::replace(lengths, int64_t{0}, int64_t{1});
    const Packing packing = encoded.packing.resized(lengths);
    const std::vector<int32_t> classes =
        classes_of(pass, {integrate_and_fire(pass, encoded.rows, weights, packing, false), packing}, encoded);
    std::vector<std::vector<int32_t>> ids(DryRun::active() ? 0 : counts.size());
    for (int64_t sequence = 0; sequence < std::ssize(ids); ++sequence) {
      std::ranges::copy_if(std::span(classes).subspan(packing.offset(sequence), counts[sequence]),
                           std::back_inserter(ids[sequence]), [](int32_t id) { return id > kEndToken; });
    }
    return ids;
  }

  std::vector<int32_t> classes_of(Pass& pass, const Sequences& fired, const Sequences& encoded) const {
    if (!network_.is_contextual() && hotwords_.size() == 1)
      return likeliest_classes(pass, network_.decoder(pass, fired, encoded), network_.output);
    HotwordEncoder::Encoded hotwords =
        network_.hotword_encoder(pass, std::vector(fired.packing.sequences(), &hotwords_));
    const Var decoded = network_.decoder(pass, fired, encoded, hotwords.for_examples(pass, fired.packing));
    std::vector<int32_t> classes = likeliest_classes(pass, decoded, network_.output);
    if (network_.is_contextual()) return classes;

    keep_likely_hotwords(pass, {decoded, fired.packing}, hotwords);
    const Var attended =
        network_.attend_to_hotwords(pass, fired, decoded, hotwords.for_examples(pass, fired.packing));
    const std::vector<int32_t> biased = likeliest_classes(pass, attended, network_.hotword_output);
    for (size_t row = 0; row < classes.size(); ++row) {
      if (biased[row] != network_.no_hotword) classes[row] = biased[row];
    }
    return classes;
  }

  // SeACo was trained on short lists. Of a long one, an utterance keeps the words that it attends to most
  // (Shi et al., 2023), and the last entry.
  void keep_likely_hotwords(Pass& pass, const Sequences& decoded, HotwordEncoder::Encoded& hotwords) const {
    constexpr size_t kKept = 50;
    if (hotwords_.size() <= kKept) return;
    const auto paid =
        network_.hotword_decoder->attention_paid(pass, decoded, hotwords.for_examples(pass, decoded.packing));
    for (size_t sequence = 0; sequence < hotwords.rows.size(); ++sequence) {
      std::vector<int32_t>& rows = hotwords.rows[sequence];
      const int32_t none = rows.back();
      if (!paid.empty())
        std::ranges::stable_sort(rows, std::greater(), [&](int32_t row) { return paid[sequence][row]; });
      rows.resize(kKept);
      rows.push_back(none);
    }
  }

  std::shared_ptr<const ParaformerTokens> tokens_;  // null for a plan from lengths alone
  SpeechData data_;
  Parameters parameters_;
  ParaformerNetwork network_;
  ParaformerObjective objective_;
  int64_t stated_classes_;
  std::string hotword_setting_;
  HotwordList hotwords_{{kStartToken}};
};

}  // namespace

std::unique_ptr<Task> make_paraformer(Settings& settings, const Host& host) {
  return std::make_unique<Paraformer>(settings, host);
}

}  // namespace voxfit
