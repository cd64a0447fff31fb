#pragma once

#include "voxfit/ops/kernels/lattice.h"

namespace voxfit::kernels {

// CTC keeps one number for each cell (t, u) of a Lattices: at u = 0 the blank's log-probability in frame t,
// and at u > 0 that of label u. CtcRecursions turns each into its occupancy.

struct CtcScore {
  static constexpr Team kTeam = Team::kWarp;
  const float *logits, *bias;  // a tile of frames
  float *norms, *cells;
  Lattices lattices;
  int64_t first_frame;
  int classes;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const int64_t frame = first_frame + row;
    const Lattice lattice = lattices.of_frame(frame);
    const auto logit = [&](int c) { return logits[row * classes + c] + bias[c]; };
    const float norm = log_sum_exp(lanes, classes, logit);
    lanes.once([&] { norms[frame] = norm; });
    float* own = cells + lattice.first_cell_of(frame);
    lanes.each(lattice.states,
               [&](int u) { own[u] = logit(lattices.history[lattice.first_state + u]) - norm; });
  }
};

// Position s of the extended transcript is a blank when even, and label (s + 1) / 2 when odd.
// A row of this kernel is an utterance.
struct CtcRecursions {
  static constexpr Team kTeam = Team::kBlock;
  float* cells;
  double* alphas;  // [cells, 2]
  double* betas;   // [states, 4]: two frames' worth
  float *losses, *norms;
  Lattices lattices;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t sequence) const {
    const Lattice lattice = lattices[sequence];
    const int32_t* labels = lattices.history + lattice.first_state;
    const int positions = 2 * lattice.states - 1;
    const int64_t stride = 2 * int64_t{lattice.states};
    const auto cell = [&](int t, int s) -> float& {
      return cells[lattice.first_cell + int64_t{t} * lattice.states + (s % 2) * (s + 1) / 2];
    };
    const auto skips_blank_before = [&](int s) {
      return s % 2 == 1 && s >= 3 && s < positions && labels[(s + 1) / 2] != labels[(s - 1) / 2];
    };

    double* alpha = alphas + 2 * lattice.first_cell;
    for (int t = 0; t < lattice.frames; ++t) {
      lanes.each(positions, [&](int s) {
        double sum = s < 2 ? 0 : kImpossible;
        if (t > 0) {
          const double* before = alpha + (t - 1) * stride + s;
          sum = s > 0 ? log_add(before[0], before[-1]) : before[0];
          if (skips_blank_before(s)) sum = log_add(sum, before[-2]);
        }
        alpha[t * stride + s] = sum + cell(t, s);
      });
      lanes.sync();
    }
    const double* last = alpha + (lattice.frames - 1) * stride + positions - 1;
    const double total = positions > 1 ? log_add(last[0], last[-1]) : last[0];
    const bool has_path = !(total < kImpossible / 2);  // NaN must come through
    lanes.once([&] { losses[sequence] = has_path ? static_cast<float>(-total) : 0; });
    lanes.sync();
    if (!has_path) {  // with no probability and no occupancy, the gradient is zero
      lanes.each(lattice.frames, [&](int t) {
        norms[lattice.first_frame + t] = static_cast<float>(-kImpossible);
        for (int s = 0; s < positions; ++s) cell(t, s) = 0;
      });
      return;
    }

    // Beta includes its own frame. Alpha is replaced by the occupancy as soon as beta is known.
    for (int t = lattice.frames - 1; t >= 0; --t) {
      double* beta = betas + 4 * lattice.first_state + (t % 2) * stride;
      const double* after = betas + 4 * lattice.first_state + (1 - t % 2) * stride;
      lanes.each(positions, [&](int s) {
        double sum = s >= positions - 2 ? 0 : kImpossible;
        if (t + 1 < lattice.frames) {
          sum = s + 1 < positions ? log_add(after[s], after[s + 1]) : after[s];
          if (skips_blank_before(s + 2)) sum = log_add(sum, after[s + 2]);
        }
        beta[s] = sum + cell(t, s);
        alpha[t * stride + s] = exponential(static_cast<float>(alpha[t * stride + s] + sum - total));
      });
      lanes.sync();
    }
    lanes.each(lattice.frames, [&](int t) {
      double blank = 0;
      for (int s = 0; s < positions; s += 2) blank += alpha[t * stride + s];
      for (int s = 1; s < positions; s += 2) cell(t, s) = static_cast<float>(alpha[t * stride + s]);
      cell(t, 0) = static_cast<float>(blank);
    });
  }
};

// The gradient of a frame's logits: weight * (probability - occupancy). Overwrites the logits.
template <class T>
struct CtcLogitGradient {
  static constexpr Team kTeam = Team::kWarp;
  float* logits;
  const float *bias, *norms, *cells, *weights;
  T* gradient;
  Lattices lattices;
  int64_t first_frame;
  int classes;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const int64_t frame = first_frame + row;
    const Lattice lattice = lattices.of_frame(frame);
    float* own = logits + row * classes;
    const float norm = norms[frame];
    lanes.each(classes, [&](int c) { own[c] = exponential(own[c] + bias[c] - norm); });
    lanes.sync();
    lanes.once([&] {  // labels repeat, so one lane subtracts them all
      const float* occupancies = cells + lattice.first_cell_of(frame);
      for (int u = 0; u < lattice.states; ++u)
        own[lattices.history[lattice.first_state + u]] -= occupancies[u];
    });
    lanes.sync();
    const float weight = weights[lattice.sequence];
    lanes.each(classes, [&](int c) { store(gradient[row * classes + c], weight * own[c]); });
  }
};

}  // namespace voxfit::kernels
