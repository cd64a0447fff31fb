#include "voxfit/ops/cpu/panel_product.h"

#include <ATen/native/CPUBlas.h>

#include <array>
#include <bit>
#include <memory>

#include "voxfit/ops/launch.h"

namespace voxfit::cpu {
namespace {

namespace blas = at::native::cpublas;

// The shared side is taken in passes. One pass's panels stay in the second cache while all rows go by.
constexpr int64_t kPassWords = 256;
constexpr int64_t kBlockRows = 96;
constexpr int64_t kBlockStride =
    kPassWords + kDepthStep;  // not a power of two, which would crowd one cache set

struct alignas(64) Scratch {
  std::array<Word, kPassWords * kTileColumns> panels;
  std::array<Word, kBlockRows * kBlockStride> block;
  std::array<float, kTileRows * kTileColumns> sums;
};

Scratch& own_scratch() {
  thread_local const auto scratch = std::make_unique_for_overwrite<Scratch>();
  return *scratch;
}

// The library generates and keeps code for each shape that it meets, so it gets only powers of two of the
// steps.
template <class Body>
void in_few_sizes(int64_t total, int64_t step, Body body) {
  for (int64_t first = 0; first < total;) {
    const int64_t size = step * static_cast<int64_t>(std::bit_floor<uint64_t>(ceil_div(total - first, step)));
    body(first, size);
    first += size;
  }
}

template <class Element>
void multiply_block(const Word* block, const Word* panel, int64_t rows, int64_t words, float* sums,
                    bool add) {
  constexpr int64_t kInAWord = sizeof(Word) / sizeof(Element);
  in_few_sizes(rows, kRowStep, [&](int64_t row, int64_t height) {
    in_few_sizes(words, kDepthStep, [&](int64_t word, int64_t depth) {
      blas::brgemm(height, kPanelColumns, depth * kInAWord, kBlockStride * kInAWord, kPanelColumns,
                   kPanelColumns, add || word > 0,
                   reinterpret_cast<const Element*>(block + row * kBlockStride + word),
                   reinterpret_cast<const Element*>(panel + word * kPanelColumns), sums + row * kPanelColumns,
                   kInAWord > 1);
    });
  });
}

void store_sums(const float* sums, const Matrix& c, bool accumulate) {
  with_type(c.type, [&]<class T>(T) {
    vectorized([=] {
      const auto store_rows = [&](int columns) {
        for (int64_t r = 0; r < c.rows; ++r) {
          T* to = c.as<T>() + r * c.row_stride;
          const float* from = sums + r * kPanelColumns;
          if (accumulate) {
            Lanes{}.each(columns, [&](int i) { kernels::store(to[i], kernels::load(to[i]) + from[i]); });
          } else {
            Lanes{}.each(columns, [&](int i) { kernels::store(to[i], from[i]); });
          }
        }
      };
      c.columns == kPanelColumns ? store_rows(kPanelColumns) : store_rows(static_cast<int>(c.columns));
    });
  });
}

void prefetch(const Matrix& c) {
  const auto size = static_cast<int64_t>(c10::elementSize(c.type));
  for (int64_t r = 0; r < c.rows; ++r) {
    for (int64_t at = 0; at < c.columns * size; at += kCacheLine)
      prefetch_line(c.data + r * c.row_stride * size + at);
  }
}

struct Panels {
  const Word* first;
  int64_t stride;
};

// `panels_of(first, depth)` gives that range of the shared side of b.
void multiply_tile(const Matrix& a, const Matrix& c, bool accumulate,
                   c10::function_ref<Panels(int64_t, int64_t)> panels_of) {
  Scratch& scratch = own_scratch();
  const bool paired = packs_in_pairs(a.type);
  const auto multiply = paired ? multiply_block<at::BFloat16> : multiply_block<float>;
  const int64_t pass_depth = paired ? 2 * kPassWords : kPassWords;
  const int64_t count = ceil_div(c.columns, kPanelColumns);
  // A 16-bit c cannot hold partial sums, so the kernel carries them from pass to pass. In fp32 it would add
  // each product to them in turn, which over a vocabulary loses the small ones; there each pass goes to c by
  // itself.
  const bool carries = a.type != at::kFloat && a.columns > pass_depth;
  for (int64_t first = 0; first < a.columns; first += pass_depth) {
    const int64_t depth = lesser(pass_depth, a.columns - first);
    const bool stores = !carries || first + depth == a.columns;
    const Panels panels = panels_of(first, depth);
    for (int64_t row = 0; row < a.rows; row += kBlockRows) {
      const int64_t rows = lesser(kBlockRows, a.rows - row);
      pack_rows(a.row_range(row, rows).column_range(first, depth), scratch.block.data(), kBlockStride);
      for (int64_t panel = 0; panel < count; ++panel) {
        const int64_t column = panel * kPanelColumns;
        const Matrix out =
            c.row_range(row, rows).column_range(column, lesser(kPanelColumns, c.columns - column));
        if (stores) prefetch(out);
        float* sums =
            scratch.sums.data() + (carries ? (row * count + panel * kBlockRows) * kPanelColumns : 0);
        multiply(scratch.block.data(), panels.first + panel * panels.stride, rows,
                 packed_depth(depth, a.type), sums, carries && first > 0);
        if (stores) store_sums(sums, out, accumulate || (!carries && first > 0));
      }
    }
  }
  blas::brgemm_release(paired);
}

}  // namespace

void panel_product(const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate) {
  multiply_tile(a, c, accumulate, [&](int64_t first, int64_t depth) {
    Word* panels = own_scratch().panels.data();
    pack_panels(b.row_range(first, depth), panels);
    return Panels{panels, packed_depth(depth, b.type) * kPanelColumns};
  });
}

void multiply_panels(const Matrix& a, const Word* panels, const Matrix& c) {
  multiply_tile(a, c, false, [&](int64_t first, int64_t /*depth*/) {
    return Panels{panels + packed_depth(first, a.type) * kPanelColumns,
                  packed_depth(a.columns, a.type) * kPanelColumns};
  });
}

}  // namespace voxfit::cpu
