#pragma once

// A run's folder:
//
//   run.json                   the format's version and the settings
//   tokens.*                   the vocabulary
//   metrics.jsonl, valid.jsonl a line for each step, and for each validation
//   checkpoints/step-N/        model.safetensors, optimizer.safetensors, state.json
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
  int64_t steps_at_scale = 0;
  uint64_t data_fingerprint = 0;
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
  static TrainingState read_state(const Path& checkpoint);
  static void read_weights(const Path& checkpoint, Parameters& parameters);
  static void read_moments(const Path& checkpoint, const Parameters& parameters, const Optimizer& optimizer);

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

  // Stores the settings, and drops whatever the logs hold after `step`.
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
