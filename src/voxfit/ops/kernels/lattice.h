#pragma once

// The transducer's lattice. With T frames and U labels it has a cell for each t in [0, T) and state u in [0,
// U]; a path leaves a cell by a blank, to (t + 1, u), or by label u + 1, to (t, u + 1).

#include "voxfit/ops/kernels/softmax.h"

namespace voxfit::kernels {

// One utterance's place among the packed frames, states and cells.
struct Lattice {
  int64_t sequence, first_frame, first_state, first_cell;
  int frames, states;

  VOXFIT_INLINE int64_t first_cell_of(int64_t frame) const {
    return first_cell + (frame - first_frame) * states;
  }
};

struct Lattices {
  const RowPlace* frame_places;
  const int32_t *frame_offsets, *state_offsets;
  const int64_t* cell_offsets;
  const int32_t* history;  // [states]: the last label before each state; the blank at u = 0

  VOXFIT_INLINE Lattice operator[](int64_t sequence) const {
    return {sequence,
            frame_offsets[sequence],
            state_offsets[sequence],
            cell_offsets[sequence],
            frame_offsets[sequence + 1] - frame_offsets[sequence],
            state_offsets[sequence + 1] - state_offsets[sequence]};
  }

  VOXFIT_INLINE Lattice of_frame(int64_t frame) const { return (*this)[frame_places[frame].sequence]; }

  // The label that leaves state u. The last state has none, and gets the blank, with an occupancy of zero.
  VOXFIT_INLINE int next_label(const Lattice& lattice, int u) const {
    return u + 1 < lattice.states ? history[lattice.first_state + u + 1] : kBlank;
  }
};

// All that is kept of a cell's logits. `blank` and `label` are the log-probabilities of its two ways out,
// until TransducerRecursions replaces each by its occupancy: the share of all paths that take it.
struct Cell {
  float norm, blank, label;

  VOXFIT_INLINE float occupancy() const { return blank + label; }
};

//   beta(t, u)  = log_add(blank(t, u) + beta(t + 1, u), label(t, u) + beta(t, u + 1)),  beta(T, U) = 0
//   alpha(t, u) = log_add(alpha(t - 1, u) + blank(t - 1, u), alpha(t, u - 1) + label(t, u - 1))
//   loss = -beta(0, 0);  an occupancy is exp(alpha + step + beta after the step + loss)
// Cells with equal t + u are independent. Alpha is used as it is made, so only what enters the next diagonal
// is stored. A row of this kernel is an utterance.
struct TransducerRecursions {
  static constexpr Team kTeam = Team::kBlock;
  Cell* cells;
  double* betas;     // [cells]
  double* arrivals;  // [states, 3]: by a blank; by a label, for even and for odd diagonals
  float* losses;
  Lattices lattices;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t sequence) const {
    const Lattice lattice = lattices[sequence];
    const int frames = lattice.frames;
    const int states = lattice.states;
    Cell* cell = cells + lattice.first_cell;
    double* beta = betas + lattice.first_cell;
    const auto across = [&](int diagonal, auto visit) {
      const int first = greater(0, diagonal - frames + 1);
      lanes.each(lesser(diagonal + 1, states) - first, [&](int i) {
        const int u = first + i;
        const int t = diagonal - u;
        const int64_t at = int64_t{t} * states + u;
        const double at_end = u + 1 == states ? 0 : kImpossible;
        visit(t, u, at, cell[at].blank + (t + 1 < frames ? beta[at + states] : at_end),
              u + 1 < states ? cell[at].label + beta[at + 1] : kImpossible);
      });
      lanes.sync();
    };

    for (int diagonal = frames + states - 2; diagonal >= 0; --diagonal) {
      across(diagonal, [&](int /*t*/, int /*u*/, int64_t at, double by_blank, double by_label) {
        beta[at] = log_add(by_blank, by_label);
      });
    }
    const double total = beta[0];
    lanes.once([&] { losses[sequence] = static_cast<float>(-total); });

    double* arrival = arrivals + 3 * lattice.first_state;
    for (int diagonal = 0; diagonal <= frames + states - 2; ++diagonal) {
      across(diagonal, [&](int t, int u, int64_t at, double by_blank, double by_label) {
        const double from_below = u > 0 ? arrival[3 * (u - 1) + 2 - diagonal % 2] : kImpossible;
        const double alpha =
            diagonal == 0 ? 0 : log_add(t > 0 ? arrival[3 * int64_t{u}] : kImpossible, from_below);
        arrival[3 * int64_t{u}] = alpha + cell[at].blank;
        arrival[3 * u + 1 + diagonal % 2] = alpha + cell[at].label;
        cell[at].blank = exponential(static_cast<float>(alpha + by_blank - total));
        cell[at].label = exponential(static_cast<float>(alpha + by_label - total));
      });
    }
  }
};

}  // namespace voxfit::kernels
