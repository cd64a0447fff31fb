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

// The epoch in which the block size last changed; see Recut. Its example at place p starts at token
// p * block + shift.
struct BlockChange {
  int64_t epoch = -1, old_block = 0, shift = 0;
};

// Carries a run on text that had blocks of `old_block` over to the dataset's, so that it goes on from the
// same token.
void change_block(const Dataset& dataset, int64_t old_block, Progress& progress, BlockChange& change);

// The steps of a run. Each is a pure function of the progress before it.
class Steps {
 public:
  // Shuffled and keyed, for training.
  Steps(const Dataset& dataset, Key seed, BatchSize batch, RunLength length, BlockChange change = {});

  // Every example once, in order and without a key.
  explicit Steps(const Dataset& dataset);

  const Dataset& dataset() const { return *dataset_; }

  // How much of the run is behind, from 0 to 1.
  double share_done(Progress progress) const;

  // None at the end of the run.
  std::optional<Step> after(Progress progress) const;

 private:
  const Dataset* dataset_;
  Key seed_, order_seed_;
  std::optional<StepOrder> order_;
  RunLength length_;
  BlockChange change_;
};

}  // namespace voxfit
