#pragma once

#include <optional>
#include <vector>

#include "voxfit/data/order.h"
#include "voxfit/task/dataset.h"

namespace voxfit {

struct Progress {
  int64_t steps = 0;
  int64_t consumed = 0;  // uses of examples
};

// Examples that belong together however they are split: an optimizer step's, or a group to evaluate.
struct Step {
  Progress before;
  std::vector<Example> examples;

  Progress after() const { return {before.steps + 1, before.consumed + std::ssize(examples)}; }
};

// One of the two is positive.
struct RunLength {
  int64_t steps = 0;
  int64_t epochs = 0;
};

// The steps of a run. Each is a pure function of the progress before it.
class Steps {
 public:
  // Shuffled and keyed, for training.
  Steps(const Dataset& dataset, Key seed, BatchSize batch, RunLength length);

  // Every example once, in order and without a key.
  explicit Steps(const Dataset& dataset);

  const Dataset& dataset() const { return *dataset_; }

  // How much of the run is behind, from 0 to 1.
  double share_done(Progress progress) const;

  // None at the end of the run.
  std::optional<Step> after(Progress progress) const;

 private:
  const Dataset* dataset_;
  Key seed_;
  std::optional<StepOrder> order_;
  RunLength length_;
};

}  // namespace voxfit
