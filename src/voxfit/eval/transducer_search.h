#pragma once

#include <cstdint>
#include <vector>

#include "voxfit/ops/kernels/softmax.h"

namespace voxfit {

// A transducer as a search sees it. The predictor's states live in numbered slots, and all utterances are
// searched together, so that each call is one batch for the device.
class TransducerScorer {
 public:
  struct Extensions {
    std::vector<int32_t> from, to;  // slots; a slot that was never written holds the state before any input
    std::vector<int32_t> labels;
  };

  virtual ~TransducerScorer() = default;
  virtual void extend(const Extensions& extensions) = 0;

  // For each pair of a frame's row and a slot: the blank, then the `count` best other classes.
  virtual std::vector<kernels::Choice> score(const std::vector<int32_t>& frames,
                                             const std::vector<int32_t>& slots, int count) = 0;
};

struct Candidate {
  std::vector<int32_t> labels;
  double score = 0;  // the log-probability of the paths that the search kept
};

struct TransducerSearch {
  int beam = 1;           // 1 is greedy
  int most_symbols = 10;  // in one frame

  // For each utterance: the slots that it uses, and the most entries that it adds to one call.
  int slots() const { return beam == 1 ? 1 : 3 * beam; }
  int pairs() const;

  // Each utterance's candidates, best first. `offsets` [utterances + 1] divides the frames' rows. The model
  // has
  // more than `count` classes.
  std::vector<std::vector<Candidate>> run(TransducerScorer& scorer, const std::vector<int32_t>& offsets,
                                          int count) const;
};

}  // namespace voxfit
