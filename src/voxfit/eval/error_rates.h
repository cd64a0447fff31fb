#pragma once

#include "voxfit/task/task.h"

namespace voxfit {

// `wer` and `cer` over a whole list: all edits, over all of the references' words or characters.
// Spaces are not characters here.
class ErrorRates final : public Scorer {
 public:
  ErrorRates(const Dataset& dataset, bool ignore_case) : dataset_(dataset), ignore_case_(ignore_case) {}

  void add(int64_t example, const Output& output) override;
  void finish(Json& scores) override;

 private:
  struct Count {
    int64_t edits = 0;
    int64_t units = 0;
  };
  const Dataset& dataset_;
  bool ignore_case_;
  Count words_, characters_;
};

}  // namespace voxfit
