#pragma once

// The joint network z = W activation(f[t] + g[u]) + bias, on tiles of cells.

#include "voxfit/ops/kernels/lattice.h"

namespace voxfit::kernels {

// The states [first, first + count) of one frame.
struct Band {
  int32_t first, count;
};

// The narrowest band of each frame that leaves out at most `negligible` of occupancy. A frame's occupancies
// sum to at least 1, and a cell's logit gradient has a 1-norm of at most twice its occupancy.
struct FindBands {
  static constexpr Team kTeam = Team::kColumns;
  const Cell* cells;
  Band* bands;
  Lattices lattices;
  int64_t frames;
  float negligible;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t chunk) const {
    const Span span = chunk_rows(chunk, frames);
    lanes.each(static_cast<int>(span.end - span.begin), [&](int i) {
      const Lattice lattice = lattices.of_frame(span.begin + i);
      const Cell* cell = cells + lattice.first_cell_of(span.begin + i);
      int first = 0;
      int last = lattice.states - 1;
      for (float left_out = cell[first].occupancy(); first < last && left_out <= negligible / 2;)
        left_out += cell[++first].occupancy();
      for (float left_out = cell[last].occupancy(); first < last && left_out <= negligible / 2;)
        left_out += cell[--last].occupancy();
      bands[span.begin + i] = {first, last - first + 1};
    });
  }
};

// The bands of all frames, laid end to end, and the part of them that is at hand.
struct BandTile {
  Lattices lattices;
  const Band* bands;
  const int64_t* starts;  // [frames + 1]
  Span cells;
  Span frames;  // those with a cell in the tile

  struct Place {
    Lattice lattice;
    int64_t frame;
    int state;  // u

    VOXFIT_INLINE int64_t cell() const { return lattice.first_cell_of(frame) + state; }
  };

  VOXFIT_INLINE Place place(int64_t row) const {
    const int64_t frame =
        frames.begin + range_holding(starts + frames.begin, frames.end - frames.begin, cells.begin + row);
    return {lattices.of_frame(frame), frame,
            bands[frame].first + static_cast<int>(cells.begin + row - starts[frame])};
  }
};

template <class Body>
VOXFIT_INLINE void with_joint_activation(Activation kind, Body body) {
  with_activation<Activation::kTanh, Activation::kRelu>(kind, body);
}

template <class Lanes, class T>
VOXFIT_INLINE void join(Lanes lanes, const float* frame, const float* state, T* hidden, int width,
                        Activation activation) {
  with_joint_activation(activation, [&](auto activate) {
    lanes.each(width, [&](int c) { store(hidden[c], activate.value(frame[c] + state[c])); });
  });
}

template <class T>
struct JointHidden {
  static constexpr Team kTeam = Team::kWarp;
  const float *frames, *states;
  T* hidden;
  BandTile tile;
  int width;
  Activation activation;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const BandTile::Place place = tile.place(row);
    join(lanes, frames + place.frame * width, states + (place.lattice.first_state + place.state) * width,
         hidden + row * width, width, activation);
  }
};

// The same for listed pairs of rows, when decoding.
template <class T>
struct JointHiddenOfPairs {
  static constexpr Team kTeam = Team::kWarp;
  const float *frames, *states;
  const int32_t *frame_rows, *state_rows;
  T* hidden;
  int width;
  Activation activation;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    join(lanes, frames + int64_t{frame_rows[row]} * width, states + int64_t{state_rows[row]} * width,
         hidden + row * width, width, activation);
  }
};

struct JointScore {
  static constexpr Team kTeam = Team::kWarp;
  const float *logits, *bias;
  Cell* cells;
  BandTile tile;
  int classes;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const BandTile::Place place = tile.place(row);
    const auto logit = [&](int c) { return logits[row * classes + c] + bias[c]; };
    const float norm = log_sum_exp(lanes, classes, logit);
    lanes.once([&] {
      cells[place.cell()] = {norm, logit(kBlank) - norm,
                             logit(tile.lattices.next_label(place.lattice, place.state)) - norm};
    });
  }
};

// dz = weight * (occupancy * softmax(z) - the occupancy of each way out, at its class)
template <class T>
struct JointLogitGradient {
  static constexpr Team kTeam = Team::kWarp;
  const float *logits, *bias, *weights;
  const Cell* cells;
  T* gradient;
  BandTile tile;
  int classes;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const BandTile::Place place = tile.place(row);
    const Cell cell = cells[place.cell()];
    const int label = tile.lattices.next_label(place.lattice, place.state);
    const float weight = weights[place.lattice.sequence];
    lanes.each(classes, [&](int c) {
      const float expected = cell.occupancy() * exponential(logits[row * classes + c] + bias[c] - cell.norm);
      store(gradient[row * classes + c],
            weight * (expected - (c == kBlank ? cell.blank : 0.0F) - (c == label ? cell.label : 0.0F)));
    });
  }
};

// Takes the hidden gradient back through the activation, in place, and adds each frame's share to its
// gradient. A row of this kernel is a frame of the tile.
template <class T>
struct JointFrameGradient {
  static constexpr Team kTeam = Team::kColumns;
  const T* hidden;
  T* hidden_gradient;
  float* frame_gradient;
  BandTile tile;
  int width;
  Activation activation;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t index) const {
    const int64_t frame = tile.frames.begin + index;
    with_joint_activation(activation, [&](auto activate) {
      lanes.add_columns(greater(tile.starts[frame], tile.cells.begin) - tile.cells.begin,
                        lesser(tile.starts[frame + 1], tile.cells.end) - tile.cells.begin, width,
                        frame_gradient + frame * width, [&](int64_t r, int c) {
                          const float gradient = load(hidden_gradient[r * width + c]) *
                                                 activate.slope(load(hidden[r * width + c]));
                          store(hidden_gradient[r * width + c], gradient);
                          return gradient;
                        });
    });
  }
};

// A row of this kernel is a state of one of the tile's utterances.
template <class T>
struct JointStateGradient {
  static constexpr Team kTeam = Team::kColumns;
  const T* sum_gradient;
  const RowPlace* state_places;
  float* state_gradient;
  BandTile tile;
  int64_t first_state;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t index) const {
    const RowPlace place = state_places[first_state + index];
    const Lattice lattice = tile.lattices[place.sequence];
    const int64_t end = lesser(lattice.first_frame + lattice.frames, tile.frames.end);
    float* sums = state_gradient + (first_state + index) * width;
    for (int64_t frame = greater(lattice.first_frame, tile.frames.begin); frame < end; ++frame) {
      const int in_band = place.position - tile.bands[frame].first;
      const int64_t at = tile.starts[frame] + in_band;
      if (in_band < 0 || in_band >= tile.bands[frame].count || at < tile.cells.begin || at >= tile.cells.end)
        continue;
      lanes.each(width, [&](int c) { sums[c] += load(sum_gradient[(at - tile.cells.begin) * width + c]); });
    }
  }
};

}  // namespace voxfit::kernels
