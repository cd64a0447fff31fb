#pragma once

#include "voxfit/task/task.h"

namespace voxfit {

// `wer` and `cer` over a whole list: all edits, over all of the references' words or characters.
// Spaces are not characters here.
class ErrorRates final : public Scorer {
 public:
  void add(const std::string& reference, const std::string& output) override;
  std::map<std::string, double> rates() const override;

 private:
  struct Count {
    int64_t edits = 0;
    int64_t units = 0;
  };
  Count words_, characters_;
};

}  // namespace voxfit
