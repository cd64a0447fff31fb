#pragma once

#include "voxfit/eval/sampling.h"
#include "voxfit/models/gpt2/network.h"
#include "voxfit/task/task.h"

namespace voxfit {

// Continues prompts, a token at a time, keeping every layer's keys and values.
class Generator {
 public:
  // Reads `decode.*` and `seed`.
  Generator(Settings& settings, const Gpt2Network& network);

  // Each prompt of the batch with what follows it: up to `decode.tokens` more, the model's last position, or
  // just before the token `end`. Only the first `classes` are ever chosen.
  std::vector<std::vector<int32_t>> operator()(Pass& pass, const MicroBatch& batch, int64_t classes,
                                               int32_t end) const;

 private:
  const Gpt2Network& network_;
  Sampler sampler_;
  int64_t most_new_;
  Key seed_;
};

}  // namespace voxfit
