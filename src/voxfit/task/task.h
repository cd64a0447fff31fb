#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "voxfit/nn/parameters.h"
#include "voxfit/ops/pass.h"
#include "voxfit/task/dataset.h"

namespace voxfit {

// Examples that go through the model together.
struct MicroBatch {
  std::vector<Example> examples;
  Strategy strategy;
  const float* inputs = nullptr;  // on the host: the examples' rows, end to end; null in a dry run
  std::vector<std::vector<int32_t>> targets;

  int64_t input_rows() const;

  // The inputs as an activation, and how its rows divide.
  Var inputs_for(const Pass& pass, int64_t width) const;
  Packing packing_for(const Pass& pass) const;
};

// What a micro-batch gives, for each of its examples.
struct Outcome {
  std::vector<float> losses;
  std::vector<std::string> outputs;
};

// Compares outputs with references, keeping running sums only.
class Scorer {
 public:
  virtual ~Scorer() = default;
  virtual void add(const std::string& reference, const std::string& output) = 0;
  virtual std::map<std::string, double> rates() const = 0;
};

// What a model family supplies. The planner and the loop know nothing else of it.
//
// Its constructor reads all of its settings. One of the next two methods then fixes the vocabulary, after
// which all parameters are declared and data can be opened.
class Task {
 public:
  virtual ~Task() = default;

  virtual void learn_vocabulary(const DataSource& training) = 0;
  virtual void load_vocabulary(const Path& run_folder) = 0;
  virtual void save_vocabulary(const Path& run_folder) const = 0;

  virtual std::unique_ptr<Dataset> open(const DataSource& source) = 0;

  virtual Parameters& parameters() = 0;
  virtual int64_t input_width() const = 0;

  // A step's loss is the sum of its examples' losses over the sum of these.
  virtual double loss_denominator(const Example& example) const = 0;

  // The next two also run dry, and on two threads at once. What they allocate may depend on the examples'
  // sizes but not on their values, and must be at its largest in a dry run.

  // [examples, 1]
  virtual Var losses(Pass& pass, const MicroBatch& batch) const = 0;
  virtual Outcome predict(Pass& pass, const MicroBatch& batch, bool with_losses) const = 0;

  virtual std::unique_ptr<Scorer> make_scorer() const = 0;
};

enum class Purpose : uint8_t { kTrain, kEvaluate, kPredict };

// Where a model runs, and in what type its products are.
struct Hardware {
  Device device = Device::kCpu;
  Type operand_type = at::kFloat;
};

// The one way in which a micro-batch meets the model, in a dry run as in a real one. Training adds the
// gradient of loss_weight * the sum of the losses to the parameters' gradients.
Outcome run_micro_batch(const Task& task, Hardware hardware, Purpose purpose, const MicroBatch& batch,
                        float loss_weight = 1);

}  // namespace voxfit
