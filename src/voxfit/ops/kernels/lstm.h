#pragma once

#include "voxfit/ops/kernels/kernel.h"

namespace voxfit::kernels {

// One unit's gates after their activations, in PyTorch's order.
struct LstmGates {
  float input, forget, candidate, output;

  template <class Sum>
  static VOXFIT_INLINE LstmGates from_sums(int unit, int width, Sum sum) {
    return {sigmoid(sum(unit)), sigmoid(sum(width + unit)), hyperbolic_tangent(sum(2 * width + unit)),
            sigmoid(sum(3 * width + unit))};
  }

  template <class T>
  VOXFIT_INLINE void store_to(T* gates, int unit, int width) const {
    store(gates[unit], input);
    store(gates[width + unit], forget);
    store(gates[2 * width + unit], candidate);
    store(gates[3 * width + unit], output);
  }

  VOXFIT_INLINE float cell(float previous) const { return forget * previous + input * candidate; }
};

// One time step of every sequence that is still running, in each direction. The state between steps lies in
// slots [directions, sequences], longest sequence first, so the running ones are a prefix.
struct LstmSweep {
  const int32_t *offsets, *longest_first;
  int sequences, running, directions, width, step;

  struct Place {
    int64_t slot;
    int64_t at;        // index into [rows, directions]
    int64_t previous;  // likewise, one step earlier
    int direction;
  };

  VOXFIT_INLINE Place place(int64_t index) const {
    const int direction = static_cast<int>(index / running);
    const int sequence = longest_first[index % running];
    const int64_t row = direction == 0 ? offsets[sequence] + step : offsets[sequence + 1] - 1 - step;
    const int64_t at = row * directions + direction;
    return {int64_t{direction} * sequences + index % running, at,
            at + (direction == 0 ? -directions : directions), direction};
  }
};

template <class T>
struct LstmCell {
  static constexpr Team kTeam = Team::kColumns;
  T* gates;  // [rows, directions, 4 width]: the input's product, replaced by the activated gates
  const float* recurrent;  // [slots, 4 width]
  const float *input_bias, *hidden_bias;
  float* cells;       // [rows, directions, width]
  T* out;             // likewise
  float* cell_state;  // [slots, width]
  T* hidden_state;    // likewise
  LstmSweep sweep;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t index) const {
    const LstmSweep::Place place = sweep.place(index);
    const int width = sweep.width;
    T* own = gates + place.at * 4 * width;
    const float* fed_back = recurrent + place.slot * 4 * width;
    const int64_t first_bias = int64_t{place.direction} * 4 * width;
    lanes.each(width, [&](int c) {
      const LstmGates gate = LstmGates::from_sums(c, width, [&](int g) {
        return load(own[g]) + fed_back[g] + input_bias[first_bias + g] + hidden_bias[first_bias + g];
      });
      gate.store_to(own, c, width);
      const float cell = gate.cell(cell_state[place.slot * width + c]);
      const float hidden = gate.output * hyperbolic_tangent(cell);
      cells[place.at * width + c] = cell;
      cell_state[place.slot * width + c] = cell;
      store(out[place.at * width + c], hidden);
      store(hidden_state[place.slot * width + c], hidden);
    });
  }
};

// Replaces the gates by the gradient of their sums, and `out_gradient` by the hidden state of the step
// before, which is what the recurrent weight's gradient needs.
template <class T>
struct LstmCellBackward {
  static constexpr Team kTeam = Team::kColumns;
  T *gates, *out_gradient;
  const float* cells;
  const T* out;
  const float* hidden_state_gradient;  // [slots, width], from the step after
  float* cell_state_gradient;          // likewise
  T* step_gradient;                    // [slots, 4 width]
  LstmSweep sweep;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t index) const {
    const LstmSweep::Place place = sweep.place(index);
    const int width = sweep.width;
    T* own = gates + place.at * 4 * width;
    const float has_past = sweep.step > 0 ? 1.0F : 0.0F;
    const int64_t past = (sweep.step > 0 ? place.previous : place.at) * width;
    lanes.each(width, [&](int c) {
      const LstmGates gate{load(own[c]), load(own[width + c]), load(own[2 * width + c]),
                           load(own[3 * width + c])};
      const float squashed = hyperbolic_tangent(cells[place.at * width + c]);
      const float hidden =
          load(out_gradient[place.at * width + c]) + hidden_state_gradient[place.slot * width + c];
      const float cell =
          cell_state_gradient[place.slot * width + c] + hidden * gate.output * (1 - squashed * squashed);
      const LstmGates gradient{cell * gate.candidate * gate.input * (1 - gate.input),
                               cell * has_past * cells[past + c] * gate.forget * (1 - gate.forget),
                               cell * gate.input * (1 - gate.candidate * gate.candidate),
                               hidden * squashed * gate.output * (1 - gate.output)};
      gradient.store_to(own, c, width);
      gradient.store_to(step_gradient + place.slot * 4 * width, c, width);
      cell_state_gradient[place.slot * width + c] = cell * gate.forget;
      store(out_gradient[place.at * width + c], has_past * load(out[past + c]));
    });
  }
};

// One step of decoding: a row of `state` is [hidden | cell], and is updated in place.
struct LstmAdvance {
  static constexpr Team kTeam = Team::kColumns;
  const float* sums;  // [rows, 4 width]: both products
  const float *input_bias, *hidden_bias;
  float* state;
  int64_t state_stride;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    float* own = state + row * state_stride;
    lanes.each(width, [&](int c) {
      const LstmGates gate = LstmGates::from_sums(
          c, width, [&](int g) { return sums[row * 4 * width + g] + input_bias[g] + hidden_bias[g]; });
      own[width + c] = gate.cell(own[width + c]);
      own[c] = gate.output * hyperbolic_tangent(own[width + c]);
    });
  }
};

}  // namespace voxfit::kernels
