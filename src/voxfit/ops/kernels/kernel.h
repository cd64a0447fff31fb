#pragma once

// A kernel is written once, for the CPU and CUDA. It is a struct of pointers and sizes with
//
//   template <class Lanes> void operator()(Lanes lanes, int64_t row) const;
//
// Rows run in any order, and write to different places. `lanes` are the threads or vector lanes that share
// one row:
//
//   lanes.each(n, f)                       f(c) for c in [0, n), independently; a given c always has the same
//   lane lanes.sum(n, f), lanes.max(n, f)       of f(c), known to every lane (Team::kWarp only)
//   lanes.add_columns(begin, end, n, to, f)  to[c] += the sum of f(r, c) over r in [begin, end)
//   lanes.once(f)                          f() on one lane
//   lanes.sync()                           each lane's writes become visible to the others (not
//   Team::kColumns)
//
// No sum depends on the number of threads or on timing, so results repeat bit for bit.
// A new kernel must also be listed in ../cuda/kernels.cu.

#include "voxfit/base/random.h"
#include "voxfit/ops/kernels/scalar.h"

namespace voxfit::kernels {

// Which threads of a GPU share a row.
enum class Team : uint8_t {
  kWarp,     // 32, which can reduce
  kBlock,    // up to 256, which can wait for each other
  kColumns,  // one for each column
};

struct Span {
  int64_t begin;
  int64_t end;
};

// A sum over rows is taken in chunks, whose partial sums AddChunks then adds up.
constexpr int64_t kChunkRows = 32;
VOXFIT_INLINE Span chunk_rows(int64_t chunk, int64_t rows, int64_t size = kChunkRows) {
  return {chunk * size, lesser((chunk + 1) * size, rows)};
}

template <class Lanes, class Value>
VOXFIT_INLINE void set_to_column_sums(Lanes lanes, Span rows, int width, float* to, Value value) {
  lanes.each(width, [&](int c) { to[c] = 0; });
  lanes.add_columns(rows.begin, rows.end, width, to, value);
}

// The i with starts[i] <= value < starts[i + 1], for `count` ranges of which some may be empty.
template <class Start>
VOXFIT_INLINE int64_t range_holding(const Start* starts, int64_t count, int64_t value) {
  int64_t low = 0;
  while (count > 1) {
    const int64_t half = count / 2;
    if (starts[low + half] <= static_cast<Start>(value)) low += half;
    count -= half;
  }
  return low;
}

// Where a row of packed sequences belongs.
struct RowPlace {
  Key key;  // of its example and position
  int32_t sequence;
  int32_t position;
  int32_t length;
};

// Dropout's factor at (row, column): 0 or 1 / (1 - rate). It is drawn again wherever it is needed.
struct DropoutMask {
  const RowPlace* places = nullptr;
  uint64_t site = 0;
  uint32_t threshold = 0;  // rate * 2^32
  float kept = 1;

  VOXFIT_INLINE float operator()(int64_t row, int column) const {
    return Key{places[row].key.bits ^ site}.word(column) < threshold ? 0.0F : kept;
  }
};

// Calls `body` with the mask, or with a constant that costs nothing when there is no dropout.
template <class Body>
VOXFIT_INLINE void with_mask(const DropoutMask& mask, Body body) {
  if (mask.threshold != 0) {
    body(mask);
  } else {
    body([](int64_t /*row*/, int /*column*/) { return 1.0F; });
  }
}

}  // namespace voxfit::kernels
