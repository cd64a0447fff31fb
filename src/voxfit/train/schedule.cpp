#include "voxfit/train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace voxfit {

Schedule::Schedule(Settings& settings)
    : peak_(settings.number("optimizer.lr", 1e-3, 0)),
      decay_(settings.choice("schedule.decay", {"cosine", "tri_stage", "constant"})),
      warmup_(settings.number("schedule.warmup", 0.1, 0)),
      floor_(settings.number("schedule.floor", 0.01, 0, 1)) {}

double Schedule::rate(const Steps& steps, const Step& step) const {
  const double warmed =
      warmup_ >= 1 ? static_cast<double>(step.after().steps) : steps.share_done(step.after());
  const double rise = warmup_ == 0 ? 1 : std::min(1.0, warmed / warmup_);
  const double done = steps.share_done(step.before);
  if (decay_ == "cosine")
    return peak_ * rise * std::lerp(floor_, 1.0, (1 + std::cos(std::numbers::pi * done)) / 2);
  if (decay_ == "tri_stage") return peak_ * rise * std::pow(floor_, std::max(0.0, 2 * done - 1));
  return peak_ * rise;
}

}  // namespace voxfit
