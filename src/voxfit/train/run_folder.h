#pragma once

// A run's folder:
//
//   run.json                   the format's version and the settings
//   tokens.*, features.*, speakers.*  the task's files
//   metrics.jsonl, valid.jsonl a line for each step, and for each validation
//   checkpoints/step-N/        model.safetensors, optimizer.safetensors, state.json
//   best/                      step-N.safetensors at the best validations, and average.safetensors
//
// A checkpoint's folder gets its name only when it is whole.

#include <nlohmann/json.hpp>
#include <optional>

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

class RunFolder {
 public:
  static constexpr int kFormat = 1;

  explicit RunFolder(Path path) : path_(std::move(path)) {}
  const Path& path() const { return path_; }

  bool holds_run() const;
  Json settings() const;

  std::optional<Path> newest_checkpoint() const;
  Path newest_weights() const;  // throws an InputError if there are none

  std::map<int64_t, Path> best_weights() const;  // by step
  Path best_weights_at(int64_t step) const;
  Path average_weights() const;
  void for_each_validation(const std::function<void(const Json&)>& use) const;

  static TrainingState read_state(const Path& checkpoint);
  static void read_tensors(const Path& checkpoint, const Parameters& parameters, const Optimizer& optimizer);

 private:
  Path path_;
};

// The one process that may write to a run's folder.
class RunWriter {
 public:
  // Creates and locks the folder. Refuses one that is in use, or whose files are not a run's and would be
  // overwritten.
  explicit RunWriter(Path path);
  ~RunWriter();
  RunWriter(const RunWriter&) = delete;
  RunWriter& operator=(const RunWriter&) = delete;

  RunFolder folder() const { return RunFolder(path_); }

  // Stores the settings, and drops whatever the logs and the best weights hold after `step`.
  void begin(const Json& settings, int64_t step);

  void log_step(const Json& line) const;
  void log_validation(const Json& line) const;

  // Keeps the checkpoint before this one too.
  void save(const TrainingState& state, const Parameters& parameters, const Optimizer& optimizer) const;

 private:
  Path path_;
  bool created_;
  int lock_ = -1;
};

}  // namespace voxfit
