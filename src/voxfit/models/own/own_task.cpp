#include "voxfit/models/own/own_task.h"

#include <algorithm>

#include "voxfit/data/fault_groups.h"
#include "voxfit/memory/library_tensors.h"
#include "voxfit/models/own/own_data.h"
#include "voxfit/models/own/peaks.h"
#include "voxfit/ops/buffers.h"
#include "voxfit/ops/cpu/threads.h"

namespace voxfit {
namespace {

class OnlyTheLoss final : public Scorer {
 public:
  void finish(Json& /*scores*/) override {}
};

// The largest example, then the largest of at most half its size, and so on.
std::vector<Example> examples_to_measure(const Dataset& dataset) {
  constexpr size_t kMost = 3;
  std::vector<Example> chosen;
  for (int64_t most = OwnData::kLargestInput; chosen.size() < kMost; most = chosen.back().size.input / 2) {
    Example largest;
    for (int64_t id = 0; id < dataset.size(); ++id) {
      const ExampleSize size = dataset.largest_size(id);
      if (size.input <= most && size > largest.size) largest = {.id = id, .size = size};
    }
    if (largest.size.input == 0) break;
    chosen.push_back(largest);
  }
  return chosen;
}

class Runs final : public MeasuredModel {
 public:
  Runs(const Host& host, const Parameters& parameters, int64_t group_size)
      : host_(host), model_(*host.own_model), parameters_(parameters), group_size_(group_size) {}

  void place(Hardware hardware, int64_t budget) override {
    device_ = hardware.device;
    budget_ = budget;
    model_.place(hardware, parameters_);
  }

  void restore_buffers() override { model_.restore_buffers(); }
  void keep_buffers() override { model_.keep_buffers(); }

  // Doubles the count while that takes much less than twice the memory: after that, proportion is close.
  bool measure(const Steps& steps, Purpose purpose) override {
    constexpr double kNearlyTwice = 1.7;
    constexpr int64_t kMostExamples = 64;
    const bool trains = purpose == Purpose::kTrain;
    const std::vector<Example> step = steps.after({}).value().examples;
    const bool in_groups = trains && group_size_ > 0;
    const int64_t fewest = in_groups ? std::ssize(groups_of(step, group_size_).back()) : 1;
    const int64_t most = in_groups ? fewest : std::min(std::ssize(step), kMostExamples);
    for (const Example& example : examples_to_measure(steps.dataset())) {
      std::optional<Trial> before;
      for (int64_t count = fewest; count <= most; count *= 2) {
        const std::optional<Trial> trial = try_out(std::vector(count, example.id), trains);
        if (!trial && !before) return false;
        if (!trial) break;
        peaks_[trains].add(example.size.input, count, trial->bytes);
        if (before) doubt_a_mean(before->loss, trial->loss);
        if (before && static_cast<double>(trial->bytes) > kNearlyTwice * static_cast<double>(before->bytes))
          break;
        before = trial;
      }
    }
    return true;
  }

  // The model gives only the sum of the losses, so each example gets an equal part.
  Var losses(const Pass& pass, const MicroBatch& batch) const {
    const int64_t count = std::ssize(batch.examples);
    std::vector<int64_t> ids;
    int64_t largest = 0;
    for (const Example& example : batch.examples) {
      ids.push_back(example.id);
      largest = std::max(largest, example.size.input);
    }
    if (DryRun::active()) {
      pass.empty({peaks_[pass.training].bound(largest, count)}, at::kByte);
      return {pass.empty({count, 1}), nullptr};
    }
    const Example& first = batch.examples.front();
    const std::optional<double> sum = run(ids, first.key.value_or(Key{}.at(first.id)),
                                          pass.training ? std::optional(pass.loss_weight) : std::nullopt);
    if (!sum) throw OutOfMemory("the model took more than was measured");
    const std::vector<float> parts(count, static_cast<float>(*sum / static_cast<double>(count)));
    return {upload_bytes(parts.data(), {count, 1}, at::kFloat, device_), nullptr};
  }

 private:
  std::optional<double> run(const std::vector<int64_t>& ids, Key key, std::optional<float> weight) const {
    const cpu::LibraryThreads threads;
    const LibraryTensors tensors(device_, budget_);
    return model_.run(ids, key, weight);
  }

  struct Trial {
    int64_t bytes;
    double loss;
  };

  // It leaves no trace in the gradient or the buffers.
  std::optional<Trial> try_out(const std::vector<int64_t>& ids, bool trains) const {
    const int64_t before = live_tensor_bytes(device_);
    const std::optional<double> loss = run(ids, {}, trains ? std::optional(1.0F) : std::nullopt);
    const int64_t peak = take_peak_tensor_bytes(device_) - before + small_tensor_bytes();
    if (trains) fill_zero(device_, parameters_.gradients());
    model_.restore_buffers();
    return loss ? std::optional(Trial{std::max(peak, kKiB), *loss}) : std::nullopt;
  }

  // Not an error, as a loss that is drawn at random may do the same by chance.
  void doubt_a_mean(double loss, double of_twice_as_many) {
    if (!(std::abs(of_twice_as_many / loss - 1) < 0.25) || std::exchange(doubted_, true)) return;
    host_.notice(
        concat("The loss looks like a mean: it is ", loss, ", and ", of_twice_as_many,
               " for the same examples twice. It must be a sum, or the budget will change the training. "
               "Use reduction=\"sum\", and give the denominators as counts."));
  }

  const Host& host_;
  OwnModel& model_;
  bool doubted_ = false;
  const Parameters& parameters_;
  int64_t group_size_;
  Device device_ = Device::kCpu;
  int64_t budget_ = 0;
  std::array<Peaks, 2> peaks_;  // for evaluating, and for training
};

class OwnTask final : public Task {
 public:
  OwnTask(Settings& settings, const Host& host)
      : host_(host),
        model_(*host.own_model),
        group_size_(settings.integer("model.norm_group", model_.batch_norms > 0 ? 32 : 0, 0)),
        runs_(std::make_unique<Runs>(host, parameters_, group_size_)) {
    // The host describes these, and the run keeps them, so that another model is noticed at a resume.
    settings.text("model.tensors");
    settings.text("model.frozen");
  }

  void learn_vocabulary(const DataSource& /*training*/) override {}
  void load_vocabulary(const Path& /*run_folder*/) override {}
  void save_vocabulary(const Path& /*run_folder*/) const override {}

  void declare_for_training() override {
    for (const auto& [name, shape, is_buffer] : model_.tensors)
      parameters_.add(name, shape.empty() ? std::vector<int64_t>{1} : shape, {})->frozen = is_buffer;
    if (model_.batch_norms == 0 || host_.workers.rank > 0) return;
    host_.notice(concat(
        "The model has ", counted(model_.batch_norms, "BatchNorm layer"),
        ", so splitting a step changes their statistics, and with them the loss and the gradient. ",
        group_size_ > 0 ? concat("Steps are therefore cut into groups of at most model.norm_group=",
                                 group_size_, " on any budget. Lower it to need less memory.")
                        : "With model.norm_group=0, the budget and the workers decide how it is split."));
  }

  std::unique_ptr<Dataset> open(const DataSource& source) override {
    return std::make_unique<OwnData>(
        source.manifest, (source.purpose == Purpose::kTrain ? model_.training : model_.validation).value());
  }

  Parameters& parameters() override { return parameters_; }
  int64_t input_width() const override { return 0; }
  MeasuredModel* measured() const override { return runs_.get(); }
  int64_t group_size() const override { return group_size_; }
  double loss_denominator(const Example& example) const override {
    return static_cast<double>(example.size.target);
  }

  Var losses(Pass& pass, const MicroBatch& batch) const override { return runs_->losses(pass, batch); }
  Outcome predict(Pass& pass, const MicroBatch& batch, bool /*with_losses*/) const override {
    return {download<float>(losses(pass, batch).value), {}};
  }

  std::unique_ptr<Scorer> make_scorer(const Dataset& /*dataset*/) const override {
    return std::make_unique<OnlyTheLoss>();
  }
  std::vector<std::string> figures() const override { return {"loss"}; }
  std::string use() const override { return "eval"; }

 private:
  const Host& host_;
  OwnModel& model_;
  int64_t group_size_;
  Parameters parameters_;
  std::unique_ptr<Runs> runs_;
};

}  // namespace

std::unique_ptr<Task> make_own_task(Settings& settings, const Host& host) {
  if (host.own_model == nullptr) {
    throw InputError(
        "This run is of a model that its own program defines. Use it from there, with voxfit.train or "
        "voxfit.load.");
  }
  return std::make_unique<OwnTask>(settings, host);
}

}  // namespace voxfit
