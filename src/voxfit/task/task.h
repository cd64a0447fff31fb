#pragma once

#include <memory>
#include <string>
#include <vector>

#include "voxfit/base/settings.h"
#include "voxfit/nn/parameters.h"
#include "voxfit/ops/pass.h"
#include "voxfit/task/steps.h"

namespace voxfit {

// What a task works out for a whole step before any of it runs, such as its hotwords.
struct StepContext {
  virtual ~StepContext() = default;
};

// Examples that go through the model together.
struct MicroBatch {
  std::vector<Example> examples;
  Strategy strategy;
  std::shared_ptr<const StepContext> context;  // null in a dry run
  const float* inputs = nullptr;  // on the host: the examples' rows, end to end; null in a dry run
  std::vector<std::vector<int32_t>> targets;

  int64_t input_rows() const;
  std::vector<int32_t> joined_targets() const;

  // The inputs as an activation, and how its rows divide.
  Var inputs_for(const Pass& pass, int64_t width) const;
  Packing packing_for(const Pass& pass, int64_t ExampleSize::* side = &ExampleSize::input) const;
};

struct TimedWord {
  std::string word;
  int64_t start_ms = 0, end_ms = 0;
};

// What a model makes of an example: a text, perhaps with times, or an embedding.
struct Output {
  std::string text;
  std::optional<std::vector<TimedWord>> words;
  std::vector<float> embedding;
};

// What a micro-batch gives, for each of its examples. Either list may be empty.
struct Outcome {
  std::vector<float> losses;
  std::vector<Output> outputs;
};

// Judges a model's outputs on a dataset.
class Scorer {
 public:
  virtual ~Scorer() = default;
  virtual void add(int64_t /*example*/, const Output& /*output*/) {}

  // Adds its figures, once, to `scores`, which holds the mean `loss`.
  virtual void finish(Json& scores) = 0;

  // After finish(): a line for each trial, if it has any.
  virtual void write_trials(const Path& file) const;
};

// A run's folder keeps its task's vocabulary, and whatever else the weights need, in files with these stems.
inline constexpr std::string_view kTokensStem = "tokens";
inline constexpr std::string_view kFeaturesStem = "features";
inline constexpr std::string_view kSpeakersStem = "speakers";

// The run's file with this stem. Throws an InputError if there is none.
Path stored_file(const Path& run_folder, std::string_view stem);

// Replaces the run's file with this stem by one with this extension.
void store_file(const Path& run_folder, std::string_view stem, const Path& extension,
                std::string_view content);

// Where a model runs, and in what type its products are.
struct Hardware {
  Device device = Device::kCpu;
  Type operand_type = at::kFloat;
};

// The further side of a task whose model is code that a dry run cannot see into. Its dry runs take what real
// micro-batches were measured to take. It may pad a micro-batch to the longest example, it brings its first
// weights, and it keeps buffers, which are its frozen parameters.
class MeasuredModel {
 public:
  virtual ~MeasuredModel() = default;

  // Once, after the parameters of a training run are allocated. Its tensors never take the device past
  // `budget`.
  virtual void place(Hardware hardware, int64_t budget) = 0;

  // False if the largest example does not fit alone.
  virtual bool measure(const Steps& steps, Purpose purpose) = 0;

  // Between the model's own buffers and the parameters that stand for them.
  virtual void restore_buffers() = 0;
  virtual void keep_buffers() = 0;
};

// What a model family supplies. The planner and the loop know nothing else of it.
//
// Its constructor reads all of its settings. One of the next three methods then fixes the vocabulary, after
// which all parameters are declared and data can be opened.
class Task {
 public:
  virtual ~Task() = default;

  // `training` is empty for a pretrained model that is only used.
  virtual void learn_vocabulary(const DataSource& training) = 0;
  virtual void load_vocabulary(const Path& run_folder) = 0;
  // For a new run that starts from another's weights.
  virtual void inherit_vocabulary(const Path& run_folder, const DataSource& /*training*/) {
    load_vocabulary(run_folder);
  }

  // After one of those, if the model will be trained: declares what only its loss needs.
  virtual void declare_for_training() {}

  // Before the first step, on every worker: finds what is learned from the data but takes too long for a
  // plan.
  virtual void begin_training() {}
  virtual void save_vocabulary(const Path& run_folder) const = 0;

  virtual std::unique_ptr<Dataset> open(const DataSource& source) = 0;

  virtual Parameters& parameters() = 0;
  virtual int64_t input_width() const = 0;

  virtual MeasuredModel* measured() const { return nullptr; }

  // If positive, training examples depend on each other in groups of at most so many; see groups_of().
  virtual int64_t group_size() const { return 0; }

  virtual std::shared_ptr<const StepContext> context_for(const Steps& /*steps*/, const Step& /*step*/) const {
    return nullptr;
  }

  // A step's loss is the sum of its examples' losses over the sum of these.
  virtual double loss_denominator(const Example& /*example*/) const { return 1; }

  // The next two also run dry, and on two threads at once. What they allocate may depend on the examples'
  // sizes but not on their values, and must be at its largest in a dry run.

  // [examples, 1]
  virtual Var losses(Pass& pass, const MicroBatch& batch) const = 0;
  virtual Outcome predict(Pass& pass, const MicroBatch& batch, bool with_losses) const = 0;

  virtual std::unique_ptr<Scorer> make_scorer(const Dataset& dataset) const = 0;

  // What its scorer gives, the most telling first. Lower is better in each.
  virtual std::vector<std::string> figures() const { return {"cer", "wer", "loss"}; }

  // The command that uses the model.
  virtual std::string use() const { return "transcribe"; }

  // Writes what another toolkit needs beside the weights and the settings.
  virtual void export_to(const Path& folder) const;
};

// A step's examples, in order, as the fewest groups of at most `size`, whose sizes differ by at most one.
std::vector<std::vector<Example>> groups_of(const std::vector<Example>& examples, int64_t size);

// The one way in which a micro-batch meets the model, in a dry run as in a real one. Training adds the
// gradient of loss_weight * the sum of the losses to the parameters' gradients.
Outcome run_micro_batch(const Task& task, Hardware hardware, Purpose purpose, const MicroBatch& batch,
                        float loss_weight = 1, TapeWatcher* watcher = nullptr);

}  // namespace voxfit
