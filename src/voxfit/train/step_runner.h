#pragma once

#include <functional>
#include <memory>

#include "voxfit/plan/planner.h"
#include "voxfit/plan/sharing.h"
#include "voxfit/task/host.h"
#include "voxfit/task/loader.h"
#include "voxfit/train/gradient_buckets.h"

namespace voxfit {

// The budget is too small (exit status 3).
class DoesNotFit : public Error {
 public:
  using Error::Error;
};

// One step's results, in the order of its examples.
struct StepResult {
  Step step;
  Outcome outcome;
  int64_t micro_batches = 0;  // over all workers
  double denominator = 0;

  double loss_sum() const;
};

// Takes steps through the model under a plan: it takes this worker's share, splits it, loads ahead, and
// gathers all workers' results. Should an allocation fail all the same, it lowers its limits, and all do the
// step again.
class StepRunner {
 public:
  // The task's parameters are allocated.
  StepRunner(Task& task, Hardware hardware, const Plan& plan, int64_t least_activations, int loader_threads,
             const Host& host, Team& team);

  // The survey's step after `progress`; none at the end. Training adds loss_scale times the step's gradient
  // to the parameters' gradients. Asking for steps in order is fastest.
  std::optional<StepResult> run(const Survey& survey, Progress progress, double loss_scale = 1);

  Limits limits() const { return limits_; }
  Team& team() const { return team_; }

 private:
  void start_loading(const Survey& survey, Progress progress);
  Sharing agree_on_sharing(const Survey& survey) const;
  void run_share(const Delivery* first, Purpose purpose, double loss_scale, StepResult& result);
  bool gather(StepResult& result, Purpose purpose, bool failed) const;
  void lower_limits(const std::string& failure, int& tries_left);

  Task& task_;
  Hardware hardware_;
  Limits limits_;
  int64_t least_activations_;
  int loader_threads_;
  const Host& host_;
  Team& team_;
  InputSlots slots_;
  std::optional<GradientBuckets> buckets_;

  // What the loader will deliver next.
  const Survey* loading_ = nullptr;
  int64_t loading_after_ = 0;
  std::unique_ptr<Loader> loader_;
};

}  // namespace voxfit
