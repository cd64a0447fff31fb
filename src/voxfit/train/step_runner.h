#pragma once

#include <functional>
#include <memory>

#include "voxfit/plan/planner.h"
#include "voxfit/task/host.h"
#include "voxfit/task/loader.h"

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
  int64_t micro_batches = 0;
  double denominator = 0;

  double loss_sum() const;
};

// Takes steps through the model under a plan: it splits them, loads ahead, and, should an allocation fail all
// the same, lowers its limits and does the step again.
class StepRunner {
 public:
  // `discard_gradient` is called before a step is done again.
  StepRunner(
      const Task& task, Hardware hardware, const Plan& plan, int64_t least_activations, int loader_threads,
      const Host& host, std::function<void()> discard_gradient = [] {});

  // The survey's step after `progress`; none at the end. Training adds loss_scale times the step's gradient
  // to the parameters' gradients. Asking for steps in order is fastest.
  std::optional<StepResult> run(const Survey& survey, Progress progress, double loss_scale = 1);

  Limits limits() const { return limits_; }

 private:
  std::optional<StepResult> attempt(const Survey& survey, Progress progress, double loss_scale);

  const Task& task_;
  Hardware hardware_;
  Limits limits_;
  int64_t least_activations_;
  int loader_threads_;
  const Host& host_;
  std::function<void()> discard_gradient_;
  InputSlots slots_;

  // What the loader will deliver next.
  const Survey* loading_ = nullptr;
  int64_t loading_after_ = 0;
  std::unique_ptr<Loader> loader_;
};

}  // namespace voxfit
