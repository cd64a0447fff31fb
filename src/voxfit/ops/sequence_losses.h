#pragma once

// Exact losses over all alignments of frames and labels. Each returns -log p(labels) for every utterance,
// as [utterances, 1]. Class 0 is the blank. The logits exist only a tile at a time, and are made again in the
// backward pass; between the passes, a lattice cell costs 12 bytes (4 for CTC).

#include "voxfit/ops/alignments.h"

namespace voxfit {

// Room for a lattice's cells, for a caller that runs the backward pass later, on another Pass. Once they are
// `known`, no losses are computed.
struct KeptLattice {
  Tensor cells;
  bool known = false;
};

// The transducer loss of logits W activation(frames[t] + states[u]) + b, for tanh or ReLU. The inputs are in
// fp32. The backward pass leaves out, at the two ends of each frame's states, the cells whose gradients
// together are below the rounding error of that frame's.
Var transducer_loss(Pass& pass, const Var& frames, const Var& states, const Alignments& alignments,
                    Affine output, kernels::Activation activation, const KeptLattice& kept = {});

// The transducer loss of logits W [frames[t] | states[u]], which costs no product for each cell. The inputs
// have the type of the products.
Var additive_transducer_loss(Pass& pass, const Var& frames, const Var& states, const Alignments& alignments,
                             const Parameter& weight);

// The CTC loss of logits W frames[t] + b. An utterance needs a frame for each label, and one more between
// equal neighbours; with fewer, its loss and gradient are zero.
Var ctc_loss(Pass& pass, const Var& frames, const Alignments& alignments, Affine output);

}  // namespace voxfit
