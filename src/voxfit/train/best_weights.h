#pragma once

#include "voxfit/base/settings.h"
#include "voxfit/nn/parameters.h"
#include "voxfit/train/run_folder.h"

namespace voxfit {

// The weights at a run's best validations, and their average. One ranking, made from the run's log of
// validations, decides both what is kept and what is averaged.
class BestWeights {
 public:
  // Reads `keep_best`, `average_best` and `best_by`. `figures` are those that validation gives; the first is
  // the default.
  BestWeights(Settings& settings, const std::vector<std::string>& figures);

  bool wanted() const { return keep_ > 0; }

  // After a validation is logged: stores the weights if they are among the best.
  void offer(const RunFolder& run, int64_t step, const Parameters& parameters) const;

  // Removes those that no longer are. Only a checkpoint makes this safe: until then, a resume can undo the
  // validations that displaced them.
  void prune(const RunFolder& run) const;

  // Returns a line for the user, or nothing if no average is wanted.
  std::string average(const RunFolder& run) const;

  // The file that the `checkpoint` setting names.
  Path file_for(const RunFolder& run, const std::string& choice, const RunFolder::Notice& notice) const;

 private:
  // The best `count` of the steps whose weights are stored and of `candidate`. Of equals, the later is
  // better.
  std::vector<int64_t> ranking(const RunFolder& run, int64_t count, int64_t candidate = -1) const;

  int64_t averaged_, keep_;
  std::string figure_;
};

}  // namespace voxfit
