#include "voxfit/train/step_runner.h"

#include <numeric>
#include <unordered_map>

#include "voxfit/memory/card.h"
#include "voxfit/ops/buffers.h"

namespace voxfit {

double StepResult::loss_sum() const {
  return std::accumulate(outcome.losses.begin(), outcome.losses.end(), 0.0);
}

StepRunner::StepRunner(const Task& task, Hardware hardware, const Plan& plan, int64_t least_activations,
                       int loader_threads, const Host& host, std::function<void()> discard_gradient)
    : task_(task),
      hardware_(hardware),
      limits_(plan.limits),
      least_activations_(least_activations),
      loader_threads_(loader_threads),
      host_(host),
      discard_gradient_(std::move(discard_gradient)) {
  for (Tensor& slot : slots_) {
    slot = allocate_shared({limits_.input_bytes / int64_t{sizeof(float)}}, at::kFloat, hardware.device);
    fill_zero(Device::kCpu, slot);
  }
}

std::optional<StepResult> StepRunner::run(const Survey& survey, Progress progress, double loss_scale) {
  if (hardware_.device == Device::kCuda) card::renew_claim();
  constexpr int kTriesAtTheFloor = 3;
  for (int tries_left = kTriesAtTheFloor;;) {
    try {
      return attempt(survey, progress, loss_scale);
    } catch (const OutOfMemory& failure) {
      discard_gradient_();
      if (limits_.ceiling == least_activations_ && --tries_left == 0) {
        throw DoesNotFit("Out of memory even one example at a time: ", failure.what(),
                         ". Something else is using the memory that the plan counted on.");
      }
      limits_.room = limits_.ceiling = std::max(least_activations_, limits_.ceiling / 4 * 3);
      host_.notice(concat("Out of memory (", failure.what(), "). Doing the step again with ",
                          format_bytes(limits_.ceiling), " for activations; nothing is lost."));
    }
  }
}

std::optional<StepResult> StepRunner::attempt(const Survey& survey, Progress progress, double loss_scale) {
  if (std::exchange(loading_, nullptr) != &survey || loading_after_ != progress.consumed) {
    loader_.reset();
    const auto split = [this, &survey,
                        packer = std::make_shared<Packer>(survey.dry_runs, limits_)](const Step& step) {
      const std::shared_ptr<const StepContext> context = task_.context_for(survey.workload.steps, step);
      std::vector<MicroBatch> batches = packer->split(step.examples);
      for (MicroBatch& batch : batches) batch.context = context;
      return batches;
    };
    loader_ = std::make_unique<Loader>(survey.workload.steps, progress, split, slots_, task_.input_width(),
                                       loader_threads_);
  }
  const Delivery* delivery = loader_->next();
  if (delivery == nullptr) return {};

  StepResult result{*delivery->step};
  std::unordered_map<int64_t, size_t> places;  // no step holds an example twice
  for (const Example& example : result.step.examples) {
    places.emplace(example.id, places.size());
    result.denominator += task_.loss_denominator(example);
  }
  result.outcome.losses.resize(places.size());
  result.outcome.outputs.resize(places.size());
  for (;; delivery = loader_->next()) {
    const MicroBatch& batch = delivery->batch;
    Outcome part = run_micro_batch(task_, hardware_, survey.workload.purpose, batch,
                                   static_cast<float>(loss_scale / result.denominator));
    for (size_t index = 0; index < batch.examples.size(); ++index) {
      const size_t place = places.at(batch.examples[index].id);
      if (!part.losses.empty()) result.outcome.losses[place] = part.losses[index];
      if (!part.outputs.empty()) result.outcome.outputs[place] = std::move(part.outputs[index]);
    }
    ++result.micro_batches;
    if (delivery->parts_left == 0) break;
  }
  loading_ = &survey;
  loading_after_ = result.step.after().consumed;
  return result;
}

}  // namespace voxfit
