#include "voxfit/plan/sharing.h"

#include <algorithm>
#include <numeric>

namespace voxfit {

// Costliest first, each to the worker that would finish it soonest.
std::vector<std::vector<Example>> Sharing::share_of(const std::vector<Example>& examples, int rank) const {
  if (speeds.size() == 1 && group_size > 0) return groups_of(examples, group_size);
  if (speeds.size() == 1) return {examples};
  std::vector<std::vector<Example>> units = groups_of(examples, std::max<int64_t>(group_size, 1));
  const auto cost_of = [&](const std::vector<Example>& unit) {
    return std::accumulate(unit.begin(), unit.end(), 0.0,
                           [&](double sum, const Example& example) { return sum + cost(example.size); });
  };
  std::ranges::stable_sort(units, std::greater(), cost_of);
  std::vector<double> loads(speeds.size());
  std::vector<std::vector<Example>> own;
  for (const std::vector<Example>& unit : units) {
    const double added = cost_of(unit);
    size_t soonest = 0;
    for (size_t worker = 1; worker < speeds.size(); ++worker) {
      if ((loads[worker] + added) / speeds[worker] < (loads[soonest] + added) / speeds[soonest])
        soonest = worker;
    }
    loads[soonest] += added;
    if (std::cmp_not_equal(soonest, rank)) continue;
    if (own.empty() || group_size > 0) own.emplace_back();
    own.back().insert(own.back().end(), unit.begin(), unit.end());
  }
  return own;
}

}  // namespace voxfit
