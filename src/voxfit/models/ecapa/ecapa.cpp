#include "voxfit/models/ecapa/ecapa.h"

#include <algorithm>
#include <cmath>

#include "voxfit/models/ecapa/network.h"
#include "voxfit/models/ecapa/speaker_data.h"
#include "voxfit/ops/margin_loss.h"

namespace voxfit {

namespace {

// None at first, then rising to the whole: quickly, and ever more slowly.
class MarginSchedule {
 public:
  explicit MarginSchedule(Settings& settings)
      : whole_(settings.number("loss.margin", 0.3, 0, 1.5)),
        start_(settings.number("loss.margin_start", 20.0 / 70, 0, 1)),
        end_(settings.number("loss.margin_end", std::max(start_, 50.0 / 70), start_, 1)) {}

  double at(double share_done) const {
    constexpr double kShareLeftAtTheEnd = 1e-3 / (1 + 1e-6);
    if (share_done >= end_) return whole_;
    return share_done < start_
               ? 0
               : whole_ * (1 - std::pow(kShareLeftAtTheEnd, (share_done - start_) / (end_ - start_)));
  }

 private:
  double whole_, start_, end_;
};

class Ecapa final : public Task {
 public:
  Ecapa(Settings& settings, const Host& host)
      : data_(settings, host),
        network_(settings, parameters_, data_.bins()),
        group_(settings.integer("model.norm_group", 64, 2, 4096)),
        scale_(static_cast<float>(settings.number("loss.scale", 32, 0, 1000))),
        margin_(settings) {
    settings.optional_number("dropout", 0, 1);  // it has no rate to override
  }

  void learn_vocabulary(const DataSource& training) override {
    if (!training.lengths.empty())
      throw InputError("data.lengths is for recognisers. A speaker model is planned from data.train.");
    if (!training.manifest.empty()) data_.learn_speakers(training.manifest);
  }

  void load_vocabulary(const Path& run_folder) override { data_.load_speakers(run_folder); }
  void inherit_vocabulary(const Path& run_folder, const DataSource& training) override {
    learn_vocabulary(training);
    if (!data_.number_speakers_as(run_folder)) classes_fit_ = Fit::kUnrelated;
  }
  void save_vocabulary(const Path& run_folder) const override { data_.save_speakers(run_folder); }

  void declare_for_training() override {
    const int64_t classes = std::max<int64_t>(data_.classes(), 1);
    const int64_t width = network_.embedding_width();
    Parameter* weight = parameters_.add("classifier.weight", {classes, width},
                                        {.spread = std::sqrt(6 / static_cast<float>(classes + width))});
    weight->fit = classes_fit_;
    classes_ = weight;
  }

  std::unique_ptr<Dataset> open(const DataSource& source) override {
    return data_.open(source, network_.fewest_frames(), network_.embedding_width());
  }

  Parameters& parameters() override { return parameters_; }
  int64_t input_width() const override { return data_.bins(); }
  int64_t group_size() const override { return group_; }

  std::shared_ptr<const StepContext> context_for(const Steps& steps, const Step& step) const override {
    auto context = std::make_shared<Context>();
    context->margin = static_cast<float>(margin_.at(steps.share_done(step.before)));
    return context;
  }

  Var losses(Pass& pass, const MicroBatch& batch) const override {
    std::vector<int32_t> labels = batch.joined_targets();
    labels.resize(batch.examples.size());  // a dry run tries longer targets
    const float margin = batch.context ? static_cast<const Context&>(*batch.context).margin : 0;
    return margin_loss(pass, embed(pass, batch), *classes_, labels, scale_, margin);
  }

  Outcome predict(Pass& pass, const MicroBatch& batch, bool /*with_losses*/) const override {
    const std::vector<float> values = download<float>(embed(pass, batch).value);
    Outcome outcome;
    for (auto row = values.begin(); row != values.end(); row += network_.embedding_width())
      outcome.outputs.push_back({.embedding = {row, row + network_.embedding_width()}});
    return outcome;
  }

  std::unique_ptr<Scorer> make_scorer(const Dataset& dataset) const override {
    return make_trial_scorer(dataset, SpeakerData::trials_of(dataset));
  }
  std::vector<std::string> figures() const override { return {"eer", "min_dcf", "loss"}; }
  std::string use() const override { return "embed"; }
  void export_to(const Path& folder) const override { data_.save_speakers(folder); }

 private:
  struct Context : StepContext {
    float margin = 0;
  };

  Var embed(Pass& pass, const MicroBatch& batch) const {
    return network_(pass, {batch.inputs_for(pass, data_.bins()), batch.packing_for(pass)});
  }

  SpeakerData data_;
  Parameters parameters_;
  EcapaNetwork network_;
  int64_t group_;
  float scale_;
  MarginSchedule margin_;
  const Parameter* classes_ = nullptr;
  Fit classes_fit_ = Fit::kOptional;
};

}  // namespace

std::unique_ptr<Task> make_ecapa(Settings& settings, const Host& host) {
  return std::make_unique<Ecapa>(settings, host);
}

}  // namespace voxfit
