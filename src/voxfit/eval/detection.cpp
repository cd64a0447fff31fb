#include "voxfit/eval/detection.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace voxfit {

namespace {

// Neighbouring trials, as shares of all targets and of all others.
struct Pool {
  double targets = 0, others = 0;

  bool is_no_poorer_than(const Pool& next) const { return targets * next.others >= next.targets * others; }

  double bits() const {
    const auto part = [&](double own) { return own == 0 ? 0 : own * std::log2((targets + others) / own); };
    return (part(targets) + part(others)) / 2;
  }
};

}  // namespace

DetectionFigures detection_figures(std::vector<ScoredTrial>& trials) {
  constexpr double kTargetPrior = 0.01;
  std::ranges::sort(trials, {}, &ScoredTrial::score);
  const auto targets = static_cast<double>(std::ranges::count(trials, true, &ScoredTrial::is_target));
  const double others = static_cast<double>(trials.size()) - targets;

  DetectionFigures figures{-1, 1, 0};
  std::vector<Pool> pools;  // adjacent violators are pooled, so the share of targets rises
  int64_t missed = 0;
  double miss = 0;
  double false_alarm = 1;
  for (size_t at = 0; at < trials.size(); ++at) {
    missed += trials[at].is_target ? 1 : 0;
    if (at + 1 < trials.size() && trials[at + 1].score == trials[at].score) continue;
    const double new_miss = static_cast<double>(missed) / targets;
    const double new_false_alarm = 1 - static_cast<double>(static_cast<int64_t>(at + 1) - missed) / others;
    Pool pool{new_miss - miss, false_alarm - new_false_alarm};
    if (figures.equal_error_rate < 0 && new_miss >= new_false_alarm)
      figures.equal_error_rate = miss + pool.targets * (false_alarm - miss) / (pool.targets + pool.others);
    miss = new_miss;
    false_alarm = new_false_alarm;
    figures.min_dcf = std::min(figures.min_dcf, miss + false_alarm * (1 - kTargetPrior) / kTargetPrior);
    for (; !pools.empty() && pools.back().is_no_poorer_than(pool); pools.pop_back())
      pool = {pool.targets + pools.back().targets, pool.others + pools.back().others};
    pools.push_back(pool);
  }
  for (const Pool& pool : pools) figures.min_cllr += pool.bits();
  return figures;
}

}  // namespace voxfit
