#pragma once

// A joint without a non-linearity: z(t, u) = A[t] + C[u]. With a and c the rows' maxima, P = exp(A - a) and
// Q = exp(C - c), a cell's norm is a[t] + c[u] + log S(t, u), where S = P Q' is one product.
//
// S underflows when the two rows peak on different classes by a wide margin. Such cells are computed from
// their logits, here and in the gradient.

#include "voxfit/ops/kernels/lattice.h"

namespace voxfit::kernels {

// Terms below 1e-38 are lost from S; above this floor they are beneath its rounding error.
constexpr float kSmallestTrustedSum = 1e-24F;

struct ShiftedExponentials {
  static constexpr Team kTeam = Team::kWarp;
  const float* logits;
  float *exponentials, *maxima;
  int classes;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const float* own = logits + row * classes;
    const float top = lanes.max(classes, [&](int c) { return own[c]; });
    lanes.once([&] { maxima[row] = top; });
    lanes.each(classes, [&](int c) { exponentials[row * classes + c] = exponential(own[c] - top); });
  }
};

// One term of the logits.
struct AdditiveTerm {
  float *logits, *exponentials, *maxima;
};

// Some frames of one utterance, against all of its states.
struct AdditiveTile {
  Lattices lattices;
  AdditiveTerm frames, states;
  float* sums;  // S: [frames, states]
  Cell* cells;
  int64_t sequence, first_frame;
  int frame_count, classes;

  VOXFIT_INLINE float logit(int64_t t, int64_t u, int c) const {
    return frames.logits[t * classes + c] + states.logits[u * classes + c];
  }
};

// A row of this kernel is a frame of the tile.
struct AdditiveScore {
  static constexpr Team kTeam = Team::kWarp;
  AdditiveTile tile;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t t) const {
    const Lattice lattice = tile.lattices[tile.sequence];
    Cell* cell = tile.cells + lattice.first_cell_of(tile.first_frame + t);
    const float* sums = tile.sums + t * lattice.states;
    const auto score = [&](int u, float norm) {
      cell[u] = {norm, tile.logit(t, u, kBlank) - norm,
                 tile.logit(t, u, tile.lattices.next_label(lattice, u)) - norm};
    };
    lanes.each(lattice.states,
               [&](int u) { score(u, tile.frames.maxima[t] + tile.states.maxima[u] + logf(sums[u])); });
    lanes.sync();
    for (int u = 0; u < lattice.states; ++u) {
      if (sums[u] >= kSmallestTrustedSum) continue;
      const float norm = log_sum_exp(lanes, tile.classes, [&](int c) { return tile.logit(t, u, c); });
      lanes.once([&] { score(u, norm); });
    }
  }
};

// Replaces S by R = occupancy / S, so that the softmax's share of the gradients is P * (R Q) for A and
// Q * (R' P) for C. A cell whose S underflowed gets -0: nothing to a product, and a mark to AdditiveGradient.
struct AdditiveRatios {
  static constexpr Team kTeam = Team::kWarp;
  AdditiveTile tile;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t t) const {
    const Lattice lattice = tile.lattices[tile.sequence];
    const Cell* cell = tile.cells + lattice.first_cell_of(tile.first_frame + t);
    float* sums = tile.sums + t * lattice.states;
    lanes.each(lattice.states, [&](int u) {
      sums[u] = sums[u] >= kSmallestTrustedSum ? cell[u].occupancy() / sums[u] : -0.0F;
    });
  }
};

// Turns R Q into the gradient of A, a frame a row; or, `of_states`, R' P into the tile's share of that of C.
struct AdditiveGradient {
  static constexpr Team kTeam = Team::kWarp;
  AdditiveTile tile;
  float* gradient;
  const float* weights;
  bool of_states;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const Lattice lattice = tile.lattices[tile.sequence];
    const Cell* cells = tile.cells + lattice.first_cell_of(tile.first_frame);
    float* own = gradient + row * tile.classes;
    const float* exponentials = (of_states ? tile.states : tile.frames).exponentials + row * tile.classes;
    const float weight = weights[tile.sequence];
    const auto for_cells = [&](auto visit) {
      for (int other = 0; other < (of_states ? tile.frame_count : lattice.states); ++other) {
        const int64_t t = of_states ? other : row;
        const int u = of_states ? static_cast<int>(row) : other;
        visit(t, u, cells[t * lattice.states + u]);
      }
    };

    lanes.each(tile.classes, [&](int c) { own[c] *= weight * exponentials[c]; });
    for_cells([&](int64_t t, int u, Cell cell) {
      if (copysignf(1, tile.sums[t * lattice.states + u]) > 0 || cell.occupancy() == 0) return;
      lanes.each(tile.classes, [&](int c) {
        own[c] += weight * cell.occupancy() * exponential(tile.logit(t, u, c) - cell.norm);
      });
    });
    lanes.sync();
    lanes.once([&] {
      for_cells([&](int64_t /*t*/, int u, Cell cell) {
        own[kBlank] -= weight * cell.blank;
        own[tile.lattices.next_label(lattice, u)] -= weight * cell.label;
      });
    });
  }
};

}  // namespace voxfit::kernels
