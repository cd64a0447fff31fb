#pragma once

#include "voxfit/task/dataset.h"
#include "voxfit/train/run_folder.h"

namespace voxfit {

// What a report on a run needs beside its logs, so that it needs neither the data nor the model. Training
// depends on none of it, so a damaged file is begun anew.
class Overview {
 public:
  explicit Overview(const RunFolder& run);

  // When training begins or resumes after `step`.
  void note_start(int64_t step, int64_t bound_bytes, int64_t budget_bytes, const Dataset& training);
  void note_samples(int64_t step, const Json& samples);

 private:
  Path file_;
  Json content_;
};

}  // namespace voxfit
