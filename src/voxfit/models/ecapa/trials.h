#pragma once

#include <functional>

#include "voxfit/data/index.h"
#include "voxfit/task/task.h"

namespace voxfit {

// The pairs of utterances that verification is judged on.
class Trials {
 public:
  // From a list of `enrol test label` or `label enrol test`; without one, all pairs, by their speakers.
  Trials(const Index& index, const Path& list, const std::string& encoding);

  const std::vector<Fault>& faults() const { return faults_; }
  int64_t size() const;

  // Calls `use(enrol, test, is_target)`.
  void for_each(const std::function<void(int64_t, int64_t, bool)>& use) const;

 private:
  struct Pair {
    int32_t enrol, test;
    bool is_target;
  };

  void read(const Index& index, const Path& list, const std::string& encoding);
  void pair_all(const Index& index);

  std::vector<Pair> listed_;
  std::vector<int32_t> speakers_;  // of each utterance, if there is no list
  std::vector<Fault> faults_;
};

// Scores the trials by the cosines of the embeddings. It gives `eer`, `min_dcf` and, as the `loss`, the least
// Cllr: speakers that training never saw have no class to take a loss against.
std::unique_ptr<Scorer> make_trial_scorer(const Dataset& dataset, const Trials& trials);

int64_t trial_scorer_bytes(const Dataset& dataset, const Trials& trials, int64_t embedding_width);

}  // namespace voxfit
