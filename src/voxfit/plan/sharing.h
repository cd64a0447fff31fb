#pragma once

#include "voxfit/plan/dry_runs.h"

namespace voxfit {

// Shares steps out among workers, so that all finish at about the same time.
struct Sharing {
  CostModel cost;
  int64_t group_size = 0;           // the task's
  std::vector<double> speeds{1.0};  // by rank

  // A worker's share, as lists to split into micro-batches one by one: its groups, or else at most one. Every
  // example is in exactly one worker's.
  std::vector<std::vector<Example>> share_of(const std::vector<Example>& examples, int rank) const;
};

}  // namespace voxfit
