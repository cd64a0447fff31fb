#pragma once

#include <string>

#include "voxfit/base/settings.h"
#include "voxfit/task/steps.h"

namespace voxfit {

// The learning rate, as a function of progress alone.
class Schedule {
 public:
  // Reads `optimizer.lr` and `schedule.*`.
  explicit Schedule(Settings& settings);

  double rate(const Steps& steps, const Step& step) const;

 private:
  double peak_;
  std::string decay_;
  double warmup_;  // steps or, below 1, a share of the run
  double floor_;   // a share of the peak
};

}  // namespace voxfit
