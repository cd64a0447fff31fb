#pragma once

#include "voxfit/ops/kernels/lattice.h"
#include "voxfit/ops/pass.h"

namespace voxfit {

// The two axes of each utterance's lattice: its frames, and its states, of which there is one more than
// labels.
class Alignments {
 public:
  // No label is the blank.
  Alignments(Device device, Packing frames, const std::vector<std::vector<int32_t>>& labels);

  const Packing& frames() const { return frames_; }
  const Packing& states() const { return states_; }
  int64_t cells() const { return cells_; }

  // For each state, the label that led to it; the blank for an utterance's first. It is the predictor's
  // input.
  const std::vector<int32_t>& history() const { return *history_; }

  void require_classes(int64_t classes) const;

  kernels::Lattices lattices() const;

  // Turns the cells' log-probabilities into occupancies, and returns the losses [utterances, 1].
  Tensor run_transducer_recursions(const Pass& pass, const Tensor& cells) const;

 private:
  Packing frames_, states_;
  int64_t cells_ = 0;
  std::shared_ptr<std::vector<int32_t>> history_;
  Tensor device_history_, cell_offsets_;
};

}  // namespace voxfit
