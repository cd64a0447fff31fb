#pragma once

#include "voxfit/ops/kernels/kernel.h"

namespace voxfit::kernels {

// Of the transducer and of CTC. Token i is class i + 1.
constexpr int kBlank = 0;

template <class Lanes, class Logit>
VOXFIT_INLINE float log_sum_exp(Lanes lanes, int classes, Logit logit) {
  const float top = lanes.max(classes, logit);
  return top + logf(lanes.sum(classes, [&](int c) { return exponential(logit(c) - top); }));
}

// A class and its log-probability.
struct Choice {
  int32_t label;
  float score;
};

// For each row of logits: the blank, then the `count` best other classes, best first. Overwrites the logits.
struct BestClasses {
  static constexpr Team kTeam = Team::kWarp;
  float* logits;
  const float* bias;  // may be absent
  Choice* choices;    // [rows, 1 + count]
  int classes, count;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    float* own = logits + row * classes;
    if (bias) lanes.each(classes, [&](int c) { own[c] += bias[c]; });
    const auto logit = [&](int c) { return own[c]; };
    const float norm = log_sum_exp(lanes, classes, logit);
    int label = kBlank;
    for (int rank = 0; rank <= count; ++rank) {
      if (rank > 0) {
        const float top = lanes.max(classes, logit);
        const float lowest = -lanes.max(classes, [&](int c) {
          return own[c] == top ? -static_cast<float>(c) : -static_cast<float>(classes - 1);
        });
        label = static_cast<int>(lowest);
      }
      lanes.sync();
      lanes.once([&] {
        choices[row * (1 + count) + rank] = {label, own[label] - norm};
        own[label] = static_cast<float>(kImpossible);
      });
      lanes.sync();
    }
  }
};

}  // namespace voxfit::kernels
