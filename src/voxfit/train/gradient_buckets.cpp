#include "voxfit/train/gradient_buckets.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace voxfit {

GradientBuckets::GradientBuckets(Team& team, const Parameters& parameters, const Survey& survey)
    : team_(team) {
  // Large enough to fill a link, and small enough for the first to set out early.
  constexpr int64_t kLeastValues = kMiB / 4;
  constexpr int64_t kMostValues = 8 * kMiB;
  const Tensor& flat = parameters.gradients();
  const int64_t size = std::clamp(ceil_div(flat.numel(), 8), kLeastValues, kMostValues);
  for (int64_t first = 0; first < flat.numel(); first += size)
    buckets_.push_back({flat.narrow(0, first, std::min(size, flat.numel() - first))});
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.frozen) continue;
    const int64_t first = parameter.gradient.storage_offset();
    buckets_of_[&parameter] = {first / size, ceil_div(first + parameter.gradient.numel(), size)};
  }
  survey.dry_runs.watch(this);
  order_.resize(buckets_.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, std::greater(),
                           [&](size_t bucket) { return buckets_[bucket].first_entry; });
}

void GradientBuckets::begin(const std::vector<Use>& uses) {
  for (Bucket& bucket : buckets_) bucket.first_entry = std::numeric_limits<size_t>::max();
  for (const Use& use : uses) {
    const kernels::Span own = buckets_of_.at(use.parameter);
    for (int64_t bucket = own.begin; bucket < own.end; ++bucket)
      buckets_[bucket].first_entry = std::min(buckets_[bucket].first_entry, use.entry);
  }
}

void GradientBuckets::unwound_to(size_t entries) {
  while (sent_ < order_.size() && buckets_[order_[sent_]].first_entry >= entries)
    team_.begin_sum(buckets_[order_[sent_++]].values);
}

void GradientBuckets::finish() {
  unwound_to(0);
  sent_ = 0;
  team_.finish_sums();
}

}  // namespace voxfit
