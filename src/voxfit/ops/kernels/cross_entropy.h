#pragma once

#include "voxfit/ops/kernels/softmax.h"

namespace voxfit::kernels {

// A row with this label has no loss.
constexpr int32_t kNoLabel = -1;

// The divergence of a row's softmax p from the target q, which is 1 - smoothing at the label and shares the
// rest evenly; and its gradient, p - q. The gradient may be absent, or overwrite the logits.
template <class T>
struct CrossEntropy {
  static constexpr Team kTeam = Team::kWarp;
  float* logits;
  const float* bias;  // may be absent
  const int32_t* labels;
  float* losses;
  T* gradient;
  int classes;
  float smoothing;
  float entropy;  // of q
  float loss_scale, gradient_scale;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    float* own = logits + row * classes;
    if (bias) lanes.each(classes, [&](int c) { own[c] += bias[c]; });
    lanes.sync();
    const int label = labels[row];
    const float counts = label == kNoLabel ? 0.0F : 1.0F;
    const float elsewhere = smoothing / static_cast<float>(classes - 1);
    const float extra = 1 - smoothing - elsewhere;  // at the label
    const float top = lanes.max(classes, [&](int c) { return own[c]; });
    float expected = extra * (own[greater(label, 0)] - top);
    if (smoothing > 0) expected += elsewhere * lanes.sum(classes, [&](int c) { return own[c] - top; });
    lanes.sync();
    // In parts, as a vocabulary's many small terms vanish beside a large one. The gradient then has a part
    // common to all classes, which GPT-2's outsized channels magnify.
    constexpr int kPart = 1024;
    float sum = 0;
    for (int first = 0; first < classes; first += kPart) {
      sum += lanes.sum(lesser(kPart, classes - first),
                       [&, part = own + first](int c) { return part[c] = exponential(part[c] - top); });
    }
    lanes.once([&] { losses[row] = counts * loss_scale * (logf(sum) - expected - entropy); });
    if (!gradient) return;
    const float share = 1 / sum;
    lanes.each(classes, [&](int c) {
      store(gradient[row * classes + c],
            counts * gradient_scale * (share * own[c] - elsewhere - (c == label ? extra : 0.0F)));
    });
  }
};

}  // namespace voxfit::kernels
