#include "voxfit/ops/cpu/packed_factors.h"

#include <ATen/native/CPUBlas.h>

#include <array>
#include <cstring>
#include <utility>

#include "voxfit/ops/launch.h"

namespace voxfit::cpu {
namespace {

using kernels::Bf16;

constexpr int kSquare = 16;
using Words [[gnu::vector_size(kSquare * sizeof(Word))]] = Word;
using Halves [[gnu::vector_size(kSquare * sizeof(Bf16))]] = uint16_t;
using Square = std::array<Words, kSquare>;

constexpr auto kPlaces = std::make_integer_sequence<Word, kSquare>{};

// a[kFirst], b[kFirst], a[kFirst + 1], ...
template <Word kFirst, Word... kAt>
VOXFIT_INLINE void interleave(const Words& a, const Words& b, Words& to,
                              std::integer_sequence<Word, kAt...> /*places*/) {
#ifdef __clang__
  to = __builtin_shufflevector(a, b, (kFirst + kAt / 2 + kAt % 2 * kSquare)...);
#else
  to = __builtin_shuffle(a, b, Words{(kFirst + kAt / 2 + kAt % 2 * kSquare)...});
#endif
}

// Word i gets first[i] and second[i].
VOXFIT_INLINE void pair_up(const Bf16* first, const Bf16* second, Words& to) {
  Halves low;
  Halves high;
  std::memcpy(&low, first, sizeof(Halves));
  std::memcpy(&high, second, sizeof(Halves));
  to = __builtin_convertvector(low, Words) | __builtin_convertvector(high, Words) << 16;
}

// Four perfect shuffles transpose a square of 16.
VOXFIT_INLINE void transpose(Square& square) {
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    const auto before = square;
#pragma GCC unroll 8
    for (int line = 0; line < kSquare / 2; ++line) {
      interleave<0>(before[line], before[line + kSquare / 2], square[2 * line], kPlaces);
      interleave<kSquare / 2>(before[line], before[line + kSquare / 2], square[2 * line + 1], kPlaces);
    }
  }
}

// Squares of 16 lines by 16 words, where a line is a row of a or a column of b. With kAlong, memory runs
// along the lines, and so do the rows of a square; otherwise both run across them.
template <class T, bool kPaired, bool kAlong>
struct Squares {
  static constexpr int kInAWord = kPaired ? 2 : 1;
  // Of one in memory.
  static constexpr int kHeight = kAlong ? kSquare : kSquare * kInAWord;
  static constexpr int kWidth = kAlong ? kSquare * kInAWord : kSquare;

  static VOXFIT_INLINE void read(const T* from, int64_t stride, Square& square) {
#pragma GCC unroll 16
    for (Words& row : square) {
      if constexpr (kWidth * sizeof(T) == sizeof(Words)) {
        std::memcpy(&row, from, sizeof(row));
      } else if constexpr (kPaired) {
        pair_up(from, from + stride, row);
        from += stride;
      } else {
        Lanes{}.each(kSquare, [&](int c) { row[c] = kernels::bits_of(kernels::load(from[c])); });
      }
      from += stride;
    }
  }

  // Calls `write(line, word, square)` in the order of the memory, with zeros beyond its edges.
  template <class Write>
  static VOXFIT_INLINE void each(const Matrix& stored, int64_t lines, int64_t words, Write write) {
    for (int64_t down = 0; down < (kAlong ? lines : words); down += kSquare) {
      for (int64_t across = 0; across < (kAlong ? words : lines); across += kSquare) {
        const int64_t top = down / kSquare * kHeight;
        const int64_t left = across / kSquare * kWidth;
        const T* from = stored.as<T>() + top * stored.row_stride + left;
        int64_t stride = stored.row_stride;
        std::array<T, kHeight * kWidth> padded;
        if (top + kHeight > stored.rows || left + kWidth > stored.columns) {
          padded = {};
          for (int64_t r = 0; r < lesser<int64_t>(kHeight, stored.rows - top) && left < stored.columns; ++r)
            std::memcpy(&padded[r * kWidth], from + r * stride,
                        lesser<int64_t>(kWidth, stored.columns - left) * sizeof(T));
          from = padded.data();
          stride = kWidth;
        } else if (left * sizeof(T) % kCacheLine == 0) {
          // The square below: rows are too short for the hardware to see it coming.
          for (int r = kHeight; r < 2 * kHeight; ++r) prefetch_line(from + r * stride);
        }
        Square square;
        read(from, stride, square);
        write(kAlong ? down : across, kAlong ? across : down, square);
      }
    }
  }
};

// `place(line, word)` is where a square's corner goes. Its rows go `stride` apart: lines if kByLine, else
// words.
template <bool kByLine, class Place>
void pack(const Matrix& factor, int64_t lines, int64_t stride, Place place) {
  const int64_t words = packed_depth(factor.columns, factor.type);
  const auto run = [&]<class T, bool kPaired, bool kAlong>(Squares<T, kPaired, kAlong> squares) {
    vectorized([=, stored = kAlong ? factor : factor.transposed()] {
      squares.each(Matrix(stored), lines, words, [=](int64_t line, int64_t word, Square& square) {
        if constexpr (kAlong != kByLine) transpose(square);
        Word* to = place(line, word);
#pragma GCC unroll 16
        for (const Words& row : square) std::memcpy(std::exchange(to, to + stride), &row, sizeof(row));
      });
    });
  };
  const auto run_either_way = [&]<class T, bool kPaired>(T, std::bool_constant<kPaired>) {
    factor.column_stride == 1 ? run(Squares<T, kPaired, true>{}) : run(Squares<T, kPaired, false>{});
  };
  if (packs_in_pairs(factor.type)) return run_either_way(Bf16{}, std::true_type{});
  with_type(factor.type, [&](auto value) { run_either_way(value, std::false_type{}); });
}

}  // namespace

bool has_bf16_instructions() {
#ifdef __x86_64__
  static const bool usable = [] {
    if (vector_unit() != VectorUnit::kAvx512 || !__builtin_cpu_supports("avx512bf16")) return false;
    // Some builds of PyTorch leave the kernel out, and say so only when it is called.
    constexpr int64_t kDepth = 2 * kDepthStep;
    std::vector<at::BFloat16> zeros(kDepth * kPanelColumns);
    std::vector<float> sums(kRowStep * kPanelColumns);
    try {
      at::native::cpublas::brgemm(kRowStep, kPanelColumns, kDepth, kDepth, kPanelColumns, kPanelColumns,
                                  false, zeros.data(), zeros.data(), sums.data());
      at::native::cpublas::brgemm_release();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }();
  return usable;
#else
  return false;
#endif
}

int64_t packed_depth(int64_t depth, Type type) {
  return round_up(ceil_div(depth, packs_in_pairs(type) ? 2 : 1), kDepthStep);
}

void pack_panels(const Matrix& b, Word* panels) {
  pack<false>(b.transposed(), round_up(b.columns, kPanelColumns), kPanelColumns,
              [panels, words = packed_depth(b.rows, b.type)](int64_t line, int64_t word) {
                return panels + (line / kPanelColumns * words + word) * kPanelColumns + line % kPanelColumns;
              });
}

void pack_rows(const Matrix& a, Word* block, int64_t stride) {
  pack<true>(a, round_up(a.rows, kRowStep), stride,
             [=](int64_t line, int64_t word) { return block + line * stride + word; });
}

}  // namespace voxfit::cpu
