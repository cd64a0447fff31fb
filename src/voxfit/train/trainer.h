#pragma once

#include "voxfit/train/best_weights.h"
#include "voxfit/train/run_folder.h"
#include "voxfit/train/schedule.h"
#include "voxfit/train/step_runner.h"

namespace voxfit {

// The training loop, over parts that are ready.
struct Trainer {
  Task& task;
  Hardware hardware;
  const Optimizer& optimizer;
  const Schedule& schedule;
  StepRunner& runner;
  const Survey& training;
  const Survey* validation;  // may be null
  const RunWriter* writer;   // the leader's; null for the other workers
  const Host& host;
  const BestWeights& best;
  int64_t save_every, valid_every;
  bool each_epoch = false;  // validate and save at the end of each too

  struct Summary {
    int stopped_by = 0;  // a signal's number, or kStoppedByHost
    int signal = 0;      // that this worker got, even if the run ended before it could stop
    Json last_step, last_validation;
  };

  // To the end of the run, or until a signal. However it ends, it first saves all finished steps.
  // Of a team, it saves after an error only if the leader holds all that a checkpoint needs. `saved` says
  // whether `state` has a checkpoint already.
  Summary train(TrainingState& state, bool saved = false) const;

  void save(const TrainingState& state) const;
};

inline constexpr int kStoppedByHost = 1000;

// Where fp16's loss scale starts. Other types have a scale of 1.
inline constexpr double kFirstLossScale = 65536;

}  // namespace voxfit
