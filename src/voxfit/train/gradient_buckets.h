#pragma once

#include <unordered_map>

#include "voxfit/plan/survey.h"
#include "voxfit/train/team.h"

namespace voxfit {

// Sums the flat gradient over the workers, once a step, in buckets. Each sets out during the last
// micro-batch's backward pass, as soon as it is complete and those before it have: every worker sends them in
// the same order.
class GradientBuckets final : public TapeWatcher {
 public:
  // The order is that in which a dry run completes them.
  GradientBuckets(Team& team, const Parameters& parameters, const Survey& survey);

  void begin(const std::vector<Use>& uses) override;
  void unwound_to(size_t entries) override;

  // Sends the rest, and waits for all.
  void finish();

 private:
  struct Bucket {
    Tensor values;
    size_t first_entry = 0;  // of the tape, that adds to it
  };

  Team& team_;
  std::vector<Bucket> buckets_;
  std::unordered_map<const Parameter*, kernels::Span> buckets_of_;
  std::vector<size_t> order_;
  size_t sent_ = 0;
};

}  // namespace voxfit
