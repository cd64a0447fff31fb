#include "voxfit/task/steps.h"

#include <algorithm>

namespace voxfit {
namespace {

// A group for evaluation is large enough to keep a GPU busy; the planner splits it if need be.
constexpr size_t kGroupExamples = 64;
constexpr double kGroupSeconds = 300;

}  // namespace

Steps::Steps(const Dataset& dataset, Key seed, BatchSize batch, RunLength length)
    : dataset_(&dataset), seed_(seed.named("examples")), length_(length) {
  order_.emplace(dataset.size(), seed.named("order"), batch, [&dataset, unit = batch.unit](int64_t example) {
    if (unit == BatchSize::Unit::kExamples) return 1.0;
    return unit == BatchSize::Unit::kSeconds ? dataset.seconds(example)
                                             : static_cast<double>(dataset.size_of(example, {}).target);
  });
}

Steps::Steps(const Dataset& dataset) : dataset_(&dataset), length_{.epochs = 1} {}

double Steps::share_done(Progress progress) const {
  const auto done = static_cast<double>(length_.steps > 0 ? progress.steps : progress.consumed);
  return std::min(
      1.0, done / static_cast<double>(length_.steps > 0 ? length_.steps : length_.epochs * dataset_->size()));
}

std::optional<Step> Steps::after(Progress progress) const {
  if (share_done(progress) >= 1) return {};
  Step step{progress, {}};
  if (order_) {
    for (const Visit visit : order_->step_after(progress.consumed)) {
      const Key key = seed_.at(visit.epoch).at(visit.example);
      step.examples.push_back({visit.example, key, dataset_->size_of(visit.example, key)});
    }
    return step;
  }
  double seconds = 0;
  for (int64_t id = progress.consumed;
       id < dataset_->size() && step.examples.size() < kGroupExamples && seconds < kGroupSeconds; ++id) {
    step.examples.push_back({id, {}, dataset_->size_of(id, {})});
    seconds += dataset_->seconds(id);
  }
  return step;
}

}  // namespace voxfit
