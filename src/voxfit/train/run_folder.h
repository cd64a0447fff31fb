#pragma once

// A run's folder:
//
//   run.json                   the format's version and the settings
//   tokens.*, features.*, speakers.*  the task's files
//   metrics.jsonl, valid.jsonl a line for each step, and for each validation
//   tensorboard/               the same as events
//   overview.json              an Overview
//   checkpoints/step-N/        a Checkpoint
//   best/                      step-N.safetensors at the best validations, and average.safetensors
//
// A checkpoint's folder gets its name only when it is whole.

#include <nlohmann/json.hpp>
#include <optional>

#include "voxfit/base/files.h"
#include "voxfit/train/checkpoint.h"

namespace voxfit {

class RunFolder {
 public:
  static constexpr int kFormat = 1;

  explicit RunFolder(Path path) : path_(std::move(path)) {}
  const Path& path() const { return path_; }

  bool holds_run() const;
  Json settings() const;

  bool has_checkpoint() const;

  // The newest that is sound. It tells of those that it passes over, and throws an InputError if none is
  // left.
  using Notice = std::function<void(const std::string&)>;
  Checkpoint newest_checkpoint(bool with_moments, const Notice& notice) const;

  std::map<int64_t, Path> best_weights() const;  // by step
  Path best_weights_at(int64_t step) const;
  Path average_weights() const;
  Path overview() const;
  bool was_validated_at(int64_t step) const;
  void for_each_validation(const std::function<void(const Json&)>& use) const;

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

  // Stores the settings, and drops whatever the logs and the best weights hold after `step`. Later
  // checkpoints, which must have been damaged, are put aside.
  void begin(const Json& settings, int64_t step);

  void log_step(const Json& line) const;
  void log_validation(const Json& line) const;

  // Keeps the checkpoint before this one too. One that fails leaves nothing behind.
  void save(const TrainingState& state, const Parameters& parameters, const Optimizer& optimizer) const;

 private:
  Path path_, events_;
  bool created_;
  int lock_ = -1;
};

}  // namespace voxfit
