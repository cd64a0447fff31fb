#pragma once

#include <span>

#include "voxfit/base/random.h"
#include "voxfit/base/settings.h"

namespace voxfit {

// Chooses the next token from its logits: the likeliest at a temperature of zero, and else by a draw.
class Sampler {
 public:
  // Reads `decode.temperature`, `decode.top_k` and `decode.top_p`.
  explicit Sampler(Settings& settings);

  int32_t operator()(std::span<const float> logits, Key key) const;

 private:
  double temperature_;
  int64_t top_k_;  // zero: all
  double top_p_;
};

}  // namespace voxfit
