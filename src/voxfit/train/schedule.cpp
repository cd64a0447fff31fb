#include "voxfit/train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace voxfit {

namespace {

double half_cosine(double share) { return (1 + std::cos(std::numbers::pi * share)) / 2; }

}  // namespace

Schedule::Schedule(Settings& settings)
    : peak_(settings.number("optimizer.lr", 1e-3, 0)),
      decay_(settings.choice("schedule.decay",
                             {"cosine", "tri_stage", "constant", "inverse_sqrt", "linear", "half_cosine"})),
      warmup_(settings.number("schedule.warmup", 0.1, 0)),
      floor_(settings.number("schedule.floor", 0.01, 0, 1)) {}

double Schedule::rate(const Steps& steps, const Step& step) const {
  const double done = steps.share_done(step.before);
  if (decay_ == "linear" || decay_ == "half_cosine") {
    // Both in steps or both in shares of the run. Steps so far are taken to have been of equal size.
    const double now = warmup_ >= 1 ? static_cast<double>(step.before.steps) : done;
    if (now < warmup_) return peak_ * std::lerp(floor_, 1.0, now / warmup_);
    const double start = warmup_ == 0 ? 0 : done * warmup_ / now;
    const double fallen = (done - start) / (1 - start);
    return peak_ * std::lerp(floor_, 1.0, decay_ == "linear" ? 1 - fallen : half_cosine(fallen));
  }
  const double warmed =
      warmup_ >= 1 ? static_cast<double>(step.after().steps) : steps.share_done(step.after());
  const double rise = warmup_ == 0 ? 1 : std::min(1.0, warmed / warmup_);
  if (decay_ == "inverse_sqrt" && warmup_ > 0) return peak_ * std::min(rise, std::sqrt(warmup_ / warmed));
  constexpr double kStepsWithoutWarmup = 10'000;  // as in Transformers
  if (decay_ == "inverse_sqrt")
    return peak_ / std::sqrt(1 + static_cast<double>(step.before.steps) / kStepsWithoutWarmup);
  if (decay_ == "cosine") return peak_ * rise * std::lerp(floor_, 1.0, half_cosine(done));
  if (decay_ == "tri_stage") return peak_ * rise * std::pow(floor_, std::max(0.0, 2 * done - 1));
  return peak_ * rise;
}

}  // namespace voxfit
