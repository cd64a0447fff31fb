#include "voxfit/plan/planner.h"

#include <algorithm>

#include "voxfit/task/loader.h"

namespace voxfit {
namespace {

constexpr int64_t kSlots = std::tuple_size_v<InputSlots>;

// PyTorch's allocator maps the card in pages of 20 MiB, of which tensors fill only a part, and it also serves
// cuBLAS's workspace.
constexpr int64_t kSlackBytes = 160 * kMiB;
constexpr int64_t kBytesPerSlackByte = 32;

// An estimate: launching a micro-batch's kernels takes as long as so many bytes of moments take over the bus
// and back.
constexpr double kBusBytesPerMicroBatch = 128.0 * kMiB;

}  // namespace

int64_t Plan::state_bytes() const {
  return fixed.weights + fixed.gradients + (moments_on_host ? 0 : fixed.optimizer);
}

int64_t Plan::tensor_bytes(Device device) const {
  return state_bytes() + limits.ceiling + (device == Device::kCpu ? inputs : allocator_slack);
}

int64_t Plan::peak_bytes(Device device) const {
  return tensor_bytes(device) + (device == Device::kCpu ? fixed.process : fixed.card);
}

int64_t Plan::host_bytes() const { return fixed.process + inputs + (moments_on_host ? fixed.optimizer : 0); }

Planner::Planner(const Task& task, Hardware hardware, const std::vector<Workload>& workloads)
    : device_(hardware.device) {
  for (const Workload& workload : workloads) surveys_.emplace_back(task, hardware, workload);
}

const Survey& Planner::most_demanding() const {
  return *std::ranges::max_element(surveys_, {},
                                   [](const Survey& survey) { return survey.costliest.front().least_bytes; });
}

Limits Planner::least_limits() const {
  int64_t input = 0;
  for (const Survey& survey : surveys_) input = std::max(input, survey.largest_example_input);
  return {least_activations(), least_activations(), Arena::rounded(input)};
}

Plan Planner::assemble(const FixedCosts& fixed, Budget budget, Limits limits) const {
  Plan plan{.budget = budget, .limits = limits, .fixed = fixed, .inputs = kSlots * limits.input_bytes};
  if (device_ == Device::kCuda) {
    plan.allocator_slack = kSlackBytes + limits.ceiling / kBytesPerSlackByte;
    // The update then crosses the bus, so it is only for limits that leave no room for them.
    plan.moments_on_host = fixed.optimizer > 0 && plan.peak_bytes(device_) > budget.device &&
                           plan.host_bytes() + fixed.optimizer <= budget.host;
  }
  plan.fits = plan.peak_bytes(device_) <= budget.device &&
              (device_ == Device::kCpu || plan.host_bytes() <= budget.host);
  return plan;
}

int64_t Planner::min_bytes(const FixedCosts& fixed, int64_t host_budget) const {
  return assemble(fixed, {0, host_budget}, least_limits()).peak_bytes(device_);
}

Plan Planner::plan(const FixedCosts& fixed, Budget budget, bool tight) const {
  const Limits least = least_limits();
  const bool on_cpu = device_ == Device::kCpu;

  // What is spare goes to activations, and to slots for the inputs that so many activations come from.
  const auto grown_from = [&](const Plan& smallest) {
    int64_t spare = budget.device - smallest.peak_bytes(device_);
    if (!on_cpu) spare -= ceil_div(spare, kBytesPerSlackByte + 1) + (spare > 0 ? 1 : 0);
    spare = std::max<int64_t>(spare, 0);
    const Survey& main = surveys_.front();
    const auto wanted =
        std::min(main.largest_step_input,
                 static_cast<int64_t>(main.input_share * static_cast<double>(least.room + spare)));
    const int64_t page = Arena::rounded(1);
    const int64_t affordable =
        (on_cpu ? spare / 2 : budget.host - smallest.host_bytes()) / kSlots / page * page;
    const int64_t more_input = std::clamp<int64_t>(Arena::rounded(wanted) - least.input_bytes, 0, affordable);
    const int64_t room = least.room + spare - (on_cpu ? kSlots * more_input : 0);

    Limits limits{room, room, least.input_bytes + more_input};
    if (!tight) return plan_with(fixed, budget, limits);
    int64_t highest = least.ceiling;
    for (const Survey& survey : surveys_) {
      Packer packer(survey.dry_runs, limits);
      for (const Step& step : survey.heaviest_steps) packer.split(step.examples);
      for (const Step& step : survey.first_steps) packer.split(step.examples);
      for (const Survey::Demand& demand : survey.costliest) packer.split(survey.unit_of(demand.example));
      highest = std::max(highest, packer.highest_peak());
    }
    limits.ceiling = highest;
    return plan_with(fixed, budget, limits);
  };

  Plan smallest = assemble(fixed, budget, least);
  if (!smallest.fits) return smallest;
  const Plan usual = grown_from(smallest);
  const auto pays_for_the_bus = [&](double micro_batches) {
    return micro_batches * kBusBytesPerMicroBatch > static_cast<double>(fixed.optimizer);
  };
  if (on_cpu || fixed.optimizer == 0 || smallest.moments_on_host ||
      !pays_for_the_bus(usual.micro_batches_per_step - 1))
    return usual;
  smallest.moments_on_host = true;
  if (smallest.host_bytes() > budget.host) return usual;
  const Plan roomier = grown_from(smallest);
  const double saved = usual.micro_batches_per_step - roomier.micro_batches_per_step;
  return roomier.fits && saved > roomier.micro_batches_per_step && pays_for_the_bus(saved) ? roomier : usual;
}

Plan Planner::plan_with(const FixedCosts& fixed, Budget budget, Limits limits) const {
  const Limits least = least_limits();
  Plan plan = assemble(fixed, budget, limits);
  plan.fits = plan.fits && limits.ceiling >= least.ceiling && limits.input_bytes >= least.input_bytes;
  if (plan.fits) describe_speed(plan);
  return plan;
}

void Planner::describe_speed(Plan& plan) const {
  const Survey& main = surveys_.front();
  Packer packer(main.dry_runs, plan.limits);
  for (const Step& step : main.first_steps) {
    plan.micro_batches_per_step += static_cast<double>(packer.split(step.examples).size()) /
                                   static_cast<double>(main.first_steps.size());
  }
  plan.recomputed_blocks =
      packer.split(main.unit_of(main.costliest.front().example)).front().strategy.recomputed_blocks;
}

}  // namespace voxfit
