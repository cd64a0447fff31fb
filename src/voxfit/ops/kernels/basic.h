#pragma once

#include <type_traits>

#include "voxfit/ops/kernels/kernel.h"

namespace voxfit::kernels {

// Flat buffers are cut into rows of this many values.
constexpr int kFlatRow = 256;
VOXFIT_INLINE int flat_row_width(int64_t row, int64_t count) {
  return static_cast<int>(lesser<int64_t>(kFlatRow, count - row * kFlatRow));
}

// Values uniform in centre +- spread.
struct FillUniform {
  static constexpr Team kTeam = Team::kColumns;
  float* values;
  int64_t count;
  float centre, spread, first_offset;
  Key key;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const Key row_key = key.at(row);
    lanes.each(flat_row_width(row, count), [&](int c) {
      values[row * kFlatRow + c] =
          centre + spread * (static_cast<float>(static_cast<int32_t>(row_key.word(c))) * 0x1p-31F);
    });
    if (row == 0) lanes.once([&] { values[0] += first_offset; });
  }
};

// to[to_rows[r]] (+)= scale * mask * from[from_rows[r]]; absent row lists mean r.
template <class From, class To>
struct Transfer {
  static constexpr Team kTeam = Team::kColumns;
  const From* from;
  To* to;
  const int32_t *from_rows, *to_rows;
  int64_t from_stride, to_stride;
  int width;
  float scale;
  bool accumulate;
  DropoutMask mask;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    const From* source = from + (from_rows ? from_rows[row] : row) * from_stride;
    To* target = to + (to_rows ? to_rows[row] : row) * to_stride;
    if constexpr (std::is_same_v<From, To>) {
      if (!accumulate && scale == 1 && mask.threshold == 0)
        return lanes.each(width, [&](int c) { target[c] = source[c]; });
    }
    with_mask(mask, [&](auto factor) {
      const auto value = [&](int c) { return scale * factor(row, c) * load(source[c]); };
      if (accumulate) {
        lanes.each(width, [&](int c) { store(target[c], load(target[c]) + value(c)); });
      } else {
        lanes.each(width, [&](int c) { store(target[c], value(c)); });
      }
    });
  }
};

template <class T>
struct SumChunks {
  static constexpr Team kTeam = Team::kColumns;
  const T* values;  // [rows, width]
  float* partials;  // [chunks, width]
  int64_t rows, chunk_size;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t chunk) const {
    set_to_column_sums(lanes, chunk_rows(chunk, rows, chunk_size), width, partials + chunk * width,
                       [&](int64_t r, int c) { return load(values[r * width + c]); });
  }
};

// A row of this kernel is kFlatRow columns.
struct AddChunks {
  static constexpr Team kTeam = Team::kColumns;
  const float* partials;  // [chunks, width]
  float* total;           // [width]
  int64_t chunks, width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    lanes.add_columns(0, chunks, flat_row_width(row, width), total + row * kFlatRow,
                      [&](int64_t r, int c) { return partials[r * width + row * kFlatRow + c]; });
  }
};

// A row of this kernel is a sequence.
struct PlaceRows {
  static constexpr Team kTeam = Team::kColumns;
  const int32_t* offsets;
  const Key* keys;
  RowPlace* places;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t sequence) const {
    const int length = offsets[sequence + 1] - offsets[sequence];
    lanes.each(length, [&](int position) {
      places[offsets[sequence] + position] = {keys[sequence].at(position), static_cast<int32_t>(sequence),
                                              position, length};
    });
  }
};

// table_gradient[id] += the gradients of the rows with that id. `order` sorts the rows by id, and the first
// row of each run adds the whole run, so no two rows write to one place.
template <class T>
struct EmbeddingBackward {
  static constexpr Team kTeam = Team::kColumns;
  const T* gradient;
  const int32_t *ids, *order;
  float* table_gradient;
  int64_t rows;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t first) const {
    const int64_t id = ids[order[first]];
    if (first > 0 && ids[order[first - 1]] == id) return;
    int64_t end = first + 1;
    while (end < rows && ids[order[end]] == id) ++end;
    lanes.add_columns(first, end, width, table_gradient + id * width,
                      [&](int64_t r, int c) { return load(gradient[int64_t{order[r]} * width + c]); });
  }
};

// out = tanh(in) or, given a gradient, gradient *= 1 - out^2.
template <class T>
struct Tanh {
  static constexpr Team kTeam = Team::kColumns;
  const T* in;
  T *out, *gradient;
  int width;

  template <class Lanes>
  VOXFIT_INLINE void operator()(Lanes lanes, int64_t row) const {
    using Function = Activate<Activation::kTanh>;
    T* own = out + row * width;
    if (gradient) {
      T* incoming = gradient + row * width;
      lanes.each(width,
                 [&](int c) { store(incoming[c], load(incoming[c]) * Function::slope(load(own[c]))); });
    } else {
      lanes.each(width, [&](int c) { store(own[c], Function::value(load(in[row * width + c]))); });
    }
  }
};

}  // namespace voxfit::kernels
