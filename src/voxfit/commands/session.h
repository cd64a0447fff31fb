#pragma once

#include <memory>

#include "voxfit/commands/commands.h"
#include "voxfit/commands/data_checks.h"
#include "voxfit/commands/options.h"
#include "voxfit/ops/cpu/threads.h"
#include "voxfit/train/best_weights.h"
#include "voxfit/train/optimizer.h"
#include "voxfit/train/schedule.h"
#include "voxfit/train/step_runner.h"

namespace voxfit {

// What every command builds, in this order: settings, the task, the data, a plan, and the model's memory.
class Session {
 public:
  Session(const Request& request, const Host& lent);

  // For the run's folder.
  Json stored_settings() const;

  // Throws if a setting that the run's weights depend on differs from the run's. When `resuming`, so do those
  // that its optimizer depends on, and the user is told of other changes.
  void compare_with(const Path& run, bool resuming) const;

  // These fix the vocabulary, from `run` if it is not empty, and open the data. A dataset may have faults.
  void open_training_data(const Path& run, bool resuming = false);
  void open_for_use(const Path& run, const DataSource& source);

  // Throws for faults. Else, the first time, tells the user of notices and of what is left out.
  void require_sound_data();

  // Of one epoch, if the settings give no length.
  Steps training_steps() const;

  // Chooses the hardware, and surveys the training data from `start` on if there is any, then the other data.
  void survey(Progress start, Purpose other_purpose, bool may_suppose_card = false);

  // Shards the optimizer's state over the workers if any then fits, or splits or recomputes less.
  void choose_sharding();

  // A plan for what will really run. Memory that was stated but is not there would end in a kill, not in an
  // error.
  Plan plan_to_run();

  // Whether a plan needs no more than is free.
  bool is_obtainable(const Plan& plan) const;

  // Caps the device's tensors at the plan's, and allocates the model's state. Training's folder gets the list
  // of what is left out.
  void allocate(const Plan& plan);
  StepRunner& runner() { return *runner_; }

  const Host& host;
  Settings settings;
  const Options options;
  Team team;
  const Schedule schedule;
  const cpu::ComputeThreads threads;

 private:
  std::optional<TensorLimit> limit_;  // outlives every tensor

 public:
  Optimizer optimizer;
  const std::unique_ptr<Task> task;
  const BestWeights best;
  std::unique_ptr<Dataset> training, other;
  DataChecks checks{settings};
  BlockChange block_change;

  Hardware hardware;
  FixedCosts fixed;
  Budget budget;
  std::optional<Planner> planner;

 private:
  void allocate_parameters(bool with_gradients) const;

  // Allocates the parameters before there is a plan, and runs micro-batches inside the budget.
  void measure(MeasuredModel& model, const std::vector<Workload>& workloads);

  std::optional<StepRunner> runner_;
  bool data_reviewed_ = false;
};

}  // namespace voxfit
