#pragma once

#include "voxfit/base/files.h"
#include "voxfit/plan/packer.h"
#include "voxfit/task/steps.h"
#include "voxfit/train/optimizer.h"

namespace voxfit {

// All that a run needs to go on, beside its weights and moments.
struct TrainingState {
  Progress progress;
  int64_t updates = 0;  // steps that were not skipped
  double loss_scale = 1;
  int64_t steps_at_scale = 0;  // stays zero unless the loss is scaled
  uint64_t data_fingerprint = 0;
  int64_t block = 0;  // of a text, which `progress` counts in
  BlockChange block_change;
  std::string plan_basis;  // the settings that the limits were planned for
  Limits limits;
};

// A folder of model.safetensors, optimizer.safetensors, state.json and their checksums.json. Nothing in it
// depends on the number of workers.
class Checkpoint {
 public:
  explicit Checkpoint(Path folder) : folder_(std::move(folder)) {}

  const Path& folder() const { return folder_; }
  Path weights() const;

  // What is wrong with it, or nothing. It reads every byte, or only those of the weights and the state.
  std::string damage(bool with_moments) const;

  TrainingState read_state() const;
  void read_tensors(const Parameters& parameters, const Optimizer& optimizer) const;

  // Into the folder, which exists. Of a team, the leader calls this and the others help().
  void write(const TrainingState& state, const Parameters& parameters, const Optimizer& optimizer) const;
  static void help(const Optimizer& optimizer) { optimizer.write_moments({}); }

 private:
  Path folder_;
};

}  // namespace voxfit
