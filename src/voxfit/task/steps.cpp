#include "voxfit/task/steps.h"

#include <algorithm>

#include "voxfit/base/error.h"

namespace voxfit {
namespace {

// A group for evaluation is large enough to keep a GPU busy; the planner splits it if need be.
constexpr size_t kGroupExamples = 64;
constexpr double kGroupSeconds = 300;

}  // namespace

void change_block(const Dataset& dataset, int64_t old_block, Progress& progress, BlockChange& change) {
  const int64_t old_size = dataset.text_length() / old_block;
  const int64_t epoch = progress.consumed / old_size;
  const int64_t place = progress.consumed % old_size;
  if (change.epoch != epoch) change = {epoch, old_block, 0};
  const int64_t done = place * old_block + change.shift;
  const int64_t left = (dataset.text_length() / change.old_block * change.old_block - done) / dataset.block();
  progress.consumed = (epoch + 1) * dataset.size() - (place == 0 ? dataset.size() : left);
  change.shift = done - (dataset.size() - left) * dataset.block();
  if (place == 0) change = {};
}

Steps::Steps(const Dataset& dataset, Key seed, BatchSize batch, RunLength length, BlockChange change)
    : dataset_(&dataset),
      seed_(seed.named("examples")),
      order_seed_(seed.named("order")),
      length_(length),
      change_(change) {
  if (batch.unit == BatchSize::Unit::kSeconds && dataset.work_unit() != WorkUnit::kSeconds)
    throw InputError("batch is in seconds, but this data has none. Give examples (32) or tokens (49152tok).");
  order_.emplace(dataset.size(), order_seed_, batch, [&dataset, unit = batch.unit](int64_t example) {
    return unit == BatchSize::Unit::kSeconds ? dataset.work(example)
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
      if (visit.epoch != change_.epoch) continue;
      const int64_t place = (step.after().consumed - 1) % dataset_->size();
      step.examples.back().recut = {order_seed_, visit.epoch, change_.old_block,
                                    place * dataset_->block() + change_.shift};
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
