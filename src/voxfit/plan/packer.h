#pragma once

#include "voxfit/plan/dry_runs.h"
#include "voxfit/plan/frontier.h"

namespace voxfit {

// What a plan grants to one micro-batch. With the same limits a step is always split the same way.
struct Limits {
  int64_t room = 0;         // what the budget leaves for activations; it decides how finely a step is split
  int64_t ceiling = 0;      // no micro-batch takes more; at most the room
  int64_t input_bytes = 0;  // of one of the loader's slots
};

// Splits steps into the fewest micro-batches that keep the limits, of about equal cost. The cost model only
// proposes: a micro-batch is accepted after a dry run. An example that is too large alone goes down the
// ladder. So does a task's group, each of which is one micro-batch.
class Packer {
 public:
  // Every example that will come must fit alone, on the last rung.
  Packer(const DryRuns& dry_runs, Limits limits);

  std::vector<MicroBatch> split(const std::vector<Example>& examples);

  int64_t highest_peak() const { return highest_peak_; }  // of the micro-batches made so far

 private:
  void cut_by_size(std::vector<Example> examples, std::vector<MicroBatch>& batches);
  void split_into(const std::vector<Example>& examples, int64_t fewest, std::vector<MicroBatch>& batches);
  std::vector<std::vector<Example>> deal(const std::vector<Example>& examples, int64_t fewest) const;
  Strategy strategy_for(std::span<const Example> examples);
  bool accepts(std::span<const Example> examples, Strategy strategy);

  const DryRuns& dry_runs_;
  Limits limits_;
  std::vector<Strategy> ladder_;
  double capacity_;
  Frontier fit_alone_;  // on the first rung
  int64_t highest_peak_ = 0;
};

}  // namespace voxfit
