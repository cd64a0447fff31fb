#include "voxfit/models/transducer/recognizer.h"

#include "voxfit/eval/ctc_search.h"
#include "voxfit/eval/error_rates.h"
#include "voxfit/models/transducer/transducer_head.h"
#include "voxfit/ops/decoding.h"
#include "voxfit/ops/elementwise.h"
#include "voxfit/ops/sequence_losses.h"
#include "voxfit/task/speech_data.h"

namespace voxfit {
namespace {

// Class 0 is the blank, and token i is class i + 1.
std::vector<int32_t> shifted(std::vector<int32_t> ids, int32_t by) {
  for (int32_t& id : ids) id += by;
  return ids;
}

class Recognizer final : public Task {
 public:
  Recognizer(Settings& settings, const Host& host, bool transducer)
      : data_(settings, host),
        encoder_((settings.choice("model.encoder", {"conformer", "lstm"}) == "lstm"
                      ? make_lstm_encoder
                      : make_conformer)(settings, parameters_, data_.bins())),
        stated_classes_(settings.integer("model.vocab_size", 0, 0, 1 << 22)),
        beam_(static_cast<int>(settings.integer("decode.beam", 4, 1, 64))) {
    if (!transducer) return;
    head_.emplace(settings, beam_);
    ctc_weight_ = static_cast<float>(settings.number("model.ctc_weight", 0, 0, 100));
    rescoring_weight_ = settings.number("decode.ctc_weight", 1, 0, 100);
  }

  void learn_vocabulary(const DataSource& training) override {
    data_.learn_vocabulary(training);
    declare_heads();
  }

  void load_vocabulary(const Path& run_folder) override {
    data_.load_vocabulary(run_folder);
    declare_heads();
  }

  void begin_training() override { data_.measure_features(); }
  void save_vocabulary(const Path& run_folder) const override { data_.save_vocabulary(run_folder); }

  std::unique_ptr<Dataset> open(const DataSource& source) override {
    return data_.open(source, [this](const Utterance& utterance) -> std::string {
      const int64_t frames = encoder_->frames_for(utterance.fewest_frames);
      if (head_ || frames >= utterance.tokens + utterance.repeats) return "";
      return concat("has ", utterance.tokens, " tokens but only ", frames,
                    " frames after subsampling; CTC needs ", utterance.tokens + utterance.repeats,
                    ". Check the transcript, or use longer tokens or a lower model.subsampling.");
    });
  }

  Parameters& parameters() override { return parameters_; }
  int64_t input_width() const override { return data_.bins(); }
  std::unique_ptr<Scorer> make_scorer(const Dataset& dataset) const override {
    return std::make_unique<ErrorRates>(dataset, false);
  }

  Var losses(Pass& pass, const MicroBatch& batch) const override {
    return losses_of(pass, encode(pass, batch), batch);
  }

  Outcome predict(Pass& pass, const MicroBatch& batch, bool with_losses) const override {
    const Sequences encoded = encode(pass, batch);
    Outcome outcome;
    if (with_losses) outcome.losses = download<float>(losses_of(pass, encoded, batch).value);
    for (const std::vector<int32_t>& classes : decode(pass, encoded)) {
      outcome.outputs.push_back({data_.text_of(shifted(classes, -1))});
    }
    return outcome;
  }

 private:
  void declare_heads() {
    used_classes_ = data_.vocabulary_size() + 1;
    if (stated_classes_ > 0 && !data_.has_vocabulary()) used_classes_ = std::max<int64_t>(stated_classes_, 2);
    if (stated_classes_ > 0 && stated_classes_ < used_classes_) {
      throw InputError("model.vocab_size is ", stated_classes_, ", but the ", used_classes_ - 1,
                       " tokens and the blank need ", used_classes_,
                       ". Raise it, or set it to 0 for just enough.");
    }
    const int64_t classes = std::max(stated_classes_, used_classes_);
    if (head_) head_->declare(parameters_, encoder_->width(), classes);
    if (!head_ || ctc_weight_ > 0)
      ctc_output_ = parameters_.classifier_with_blank("ctc.output", encoder_->width(), classes);
  }

  Sequences encode(Pass& pass, const MicroBatch& batch) const {
    return encoder_->encode(pass, {batch.inputs_for(pass, data_.bins()), batch.packing_for(pass)});
  }

  Var losses_of(Pass& pass, const Sequences& encoded, const MicroBatch& batch) const {
    std::vector<std::vector<int32_t>> labels(batch.targets.size());
    std::ranges::transform(batch.targets, labels.begin(),
                           [](const auto& tokens) { return shifted(tokens, 1); });
    const Alignments alignments(pass.device, encoded.packing, labels);
    if (!head_) return ctc_loss(pass, encoded.rows, alignments, ctc_output_);
    Var losses = head_->losses(pass, encoded.rows, alignments);
    if (ctc_weight_ == 0) return losses;
    return add_weighted(pass, losses, ctc_loss(pass, encoded.rows, alignments, ctc_output_), ctc_weight_);
  }

  // A transducer with a CTC head ranks its beam by both. A transducer can emit the same label twice only if
  // its encoder marks the second as a repeat, which little data does not teach; CTC has only to put a blank
  // between.
  std::vector<std::vector<int32_t>> decode(Pass& pass, const Sequences& encoded) const {
    constexpr int kListedForRescoring = 16;
    const bool uses_ctc = !head_ || (ctc_weight_ > 0 && rescoring_weight_ > 0 && beam_ > 1);
    const auto count =
        static_cast<int>(std::min<int64_t>(head_ ? kListedForRescoring : beam_, used_classes_ - 1));
    const auto choices = uses_ctc ? best_classes(pass, encoded.rows.value, ctc_output_, used_classes_, count)
                                  : std::vector<Choice>();
    auto beams = head_ ? head_->decode(pass, encoded, used_classes_) : std::vector<std::vector<Candidate>>();

    std::vector<std::vector<int32_t>> classes;
    for (int64_t utterance = 0; !DryRun::active() && utterance < encoded.packing.sequences(); ++utterance) {
      const auto own = [&] {
        return std::span(choices).subspan(encoded.packing.offset(utterance) * (1 + count),
                                          encoded.packing.length(utterance) * (1 + count));
      };
      if (head_ && uses_ctc) {
        for (Candidate& candidate : beams[utterance])
          candidate.score += rescoring_weight_ * ctc_score(own(), count, candidate.labels);
      }
      classes.push_back(head_ ? std::ranges::max(beams[utterance], {}, &Candidate::score).labels
                              : ctc_search(own(), count, beam_));
    }
    return classes;
  }

  SpeechData data_;
  Parameters parameters_;
  std::unique_ptr<Encoder> encoder_;
  int64_t stated_classes_;
  int64_t used_classes_ = 0;
  int beam_;
  std::optional<TransducerHead> head_;
  float ctc_weight_ = 0;
  double rescoring_weight_ = 0;
  Affine ctc_output_;
};

}  // namespace

std::unique_ptr<Task> make_recognizer(Settings& settings, const Host& host, bool transducer) {
  return std::make_unique<Recognizer>(settings, host, transducer);
}

}  // namespace voxfit
