#pragma once

#include <vector>

namespace voxfit {

// How well scores tell target trials from others.
struct DetectionFigures {
  double equal_error_rate;
  double min_dcf;  // at a target prior of 0.01 and equal costs, over the cost of always answering no
  double
      min_cllr;  // the cross-entropy in bits, at even priors, after the best calibration that keeps the order
};

struct ScoredTrial {
  float score;
  bool is_target;
};

// There is at least one trial of each kind. Sorts them. No threshold falls between equal scores.
DetectionFigures detection_figures(std::vector<ScoredTrial>& trials);

}  // namespace voxfit
