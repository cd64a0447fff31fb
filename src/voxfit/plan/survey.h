#pragma once

#include "voxfit/plan/dry_runs.h"
#include "voxfit/task/steps.h"

namespace voxfit {

// Some steps that a command will run.
struct Workload {
  Steps steps;
  Purpose purpose;
  Progress start;
  int workers = 1;
};

// What a walk over a workload's steps finds, from sizes alone.
struct Survey {
  Survey(const Task& task, Hardware hardware, const Workload& workload);

  struct Demand {
    Example example;
    int64_t least_bytes;
  };

  // The least that an example runs with: itself or, if the task has groups, the largest one of its like.
  std::vector<Example> unit_of(const Example& example) const { return std::vector(largest_group, example); }

  Workload workload;
  int64_t largest_group = 1;
  DryRuns dry_runs;
  std::vector<Step> first_steps, heaviest_steps;              // with several workers, one's share of each
  std::vector<Demand> costliest;                              // as a unit; the first is the costliest of all
  int64_t largest_example_input = 0, largest_step_input = 0;  // bytes
  double input_share = 0;                                     // input bytes for each byte of activations
};

}  // namespace voxfit
