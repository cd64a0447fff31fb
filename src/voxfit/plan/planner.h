#pragma once

#include <string>
#include <vector>

#include "voxfit/plan/packer.h"
#include "voxfit/plan/survey.h"

namespace voxfit {

// What a command holds however its steps are split, in bytes.
struct FixedCosts {
  int64_t weights = 0, gradients = 0, optimizer = 0;
  int64_t process = 0;   // host memory that is not a tensor: the interpreter, libraries, the index, threads
  bool sharded = false;  // the optimizer is this worker's part of it
  int64_t card = 0;      // GPU memory that is not the allocator's: the context, and libraries' code
};

// On a CPU, `device` is the whole process's, and `host` is not used.
struct Budget {
  int64_t device = 0;
  int64_t host = 0;
};

struct Plan {
  Budget budget;
  bool fits = false;  // if not, the rest describes the smallest plan
  Limits limits;
  bool moments_on_host = false;

  // The parts of peak_bytes(), beside the fixed costs. On a GPU the inputs wait in host memory.
  FixedCosts fixed;
  int64_t inputs = 0;
  int64_t allocator_slack = 0;

  int64_t state_bytes() const;                // the model's and the optimizer's, on the device
  int64_t tensor_bytes(Device device) const;  // the cap on the device's allocator
  int64_t peak_bytes(Device device) const;
  int64_t host_bytes() const;  // beside a GPU

  // Over the first steps.
  double micro_batches_per_step = 0;
  // For the costliest example.
  int recomputed_blocks = 0;
};

// States a bound that holds by construction. Limits are chosen so that every example fits alone; a Packer
// then keeps every micro-batch under them, and the ledger enforces it. The bound is tight because the ceiling
// is the peak of a micro-batch that the run really contains.
class Planner {
 public:
  // The first workload is the main one.
  Planner(const Task& task, Hardware hardware, const std::vector<Workload>& workloads);

  const std::vector<Survey>& surveys() const { return surveys_; }

  // The example that sets the smallest budget.
  const Survey& most_demanding() const;

  int64_t least_activations() const { return most_demanding().costliest.front().least_bytes; }
  int64_t min_bytes(const FixedCosts& fixed, int64_t host_budget) const;

  // The fastest plan that keeps the budget. Unless it is `tight`, which takes most of the time, its bound is
  // about the whole budget.
  Plan plan(const FixedCosts& fixed, Budget budget, bool tight = true) const;

  // The plan with these limits; it does not fit if they are too much for the budget or too little for the
  // data.
  Plan plan_with(const FixedCosts& fixed, Budget budget, Limits limits) const;

 private:
  Limits least_limits() const;
  Plan assemble(const FixedCosts& fixed, Budget budget, Limits limits) const;
  void describe_speed(Plan& plan) const;

  Device device_;
  std::vector<Survey> surveys_;
};

}  // namespace voxfit
