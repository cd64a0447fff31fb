#include "voxfit/ops/cpu/panel_product.h"

#include <ATen/native/CPUBlas.h>

#include <array>
#include <cstring>

#include "voxfit/ops/launch.h"

namespace voxfit::cpu {
namespace {

namespace blas = at::native::cpublas;
using kernels::Bf16;

constexpr int64_t kBlockRows = 48;
constexpr int64_t kRowStep = 4;
constexpr int64_t kDepthStep = 32;
constexpr int64_t kCallDepth = 512;
constexpr int64_t kBlockStride =
    kCallDepth + kDepthStep;  // not a power of two, which would crowd one cache set
constexpr int64_t kPassDepth = 1024;
constexpr int64_t kPassPanels = 16;

Type packed_type(Type type) { return type == at::kBFloat16 && has_bf16_instructions() ? type : at::kFloat; }

// Calls `body` with values of a factor's type and of its packed type.
template <class Body>
void with_packing(Type type, Body body) {
  if (packed_type(type) == at::kBFloat16) return body(Bf16{}, Bf16{});
  with_type(type, [&](auto value) { body(value, float{}); });
}

template <class Packed, class T>
VOXFIT_INLINE Packed packed(T value) {
  if constexpr (std::is_same_v<Packed, T>) {
    return value;
  } else {
    return kernels::load(value);
  }
}

// to[r * to_stride + c] = from[r, c]
template <class Packed, class T>
VOXFIT_INLINE void copy_block(const T* from, int64_t row_stride, int64_t column_stride, int rows, int columns,
                              Packed* to, int64_t to_stride) {
  if (column_stride == 1) {
    for (int r = 0; r < rows; ++r)
      Lanes{}.each(columns, [&](int c) { to[r * to_stride + c] = packed<Packed>(from[r * row_stride + c]); });
    return;
  }
  constexpr int kAtOnce = 8;  // source lines that are read side by side
  int first = 0;
  for (; first + kAtOnce <= columns; first += kAtOnce) {
    for (int r = 0; r < rows; ++r) {
      for (int c = first; c < first + kAtOnce; ++c)
        to[r * to_stride + c] = packed<Packed>(from[r + c * column_stride]);
    }
  }
  for (; first < columns; ++first) {
    for (int r = 0; r < rows; ++r)
      to[r * to_stride + first] = packed<Packed>(from[r + first * column_stride]);
  }
}

// In fp32 a panel is [depth, 64]. In bf16 it is [depth / 2, 64, 2]: one instruction takes two steps of a sum.
template <class Packed, class T>
VOXFIT_INLINE void pack_panel(const Matrix& b, Packed* panel) {
  const T* from = b.as<T>();
  const auto depth = static_cast<int>(b.rows);
  const auto columns = static_cast<int>(b.columns);
  const int64_t filled = columns < kPanelColumns ? 0 : depth - depth % 2;
  std::memset(panel + filled * kPanelColumns, 0,
              (round_up(depth, kDepthStep) - filled) * kPanelColumns * sizeof(Packed));
  if constexpr (std::is_same_v<Packed, float>) {
    copy_block(from, b.row_stride, b.column_stride, depth, columns, panel, kPanelColumns);
  } else {
    for (int64_t k = 0; k + 1 < depth; k += 2) {
      Packed* pairs = panel + k * kPanelColumns;
      if (b.column_stride == 1) {
        Lanes{}.each(columns, [&, row = from + k * b.row_stride, stride = b.row_stride](int64_t c) {
          pairs[2 * c] = row[c];
          pairs[2 * c + 1] = row[stride + c];
        });
      } else {
        for (int64_t c = 0; c < columns; ++c)
          std::memcpy(pairs + 2 * c, from + k + c * b.column_stride, 2 * sizeof(Packed));
      }
    }
    if (depth % 2 == 0) return;
    for (int64_t c = 0; c < columns; ++c)
      panel[(depth - 1) * kPanelColumns + 2 * c] = from[(depth - 1) * b.row_stride + c * b.column_stride];
  }
}

// A block of rows is [depth / kCallDepth, kBlockRows, kBlockStride].
template <class Packed, class T>
VOXFIT_INLINE void pack_rows(const Matrix& a, Packed* block) {
  for (int64_t first = 0; first < a.columns; first += kCallDepth, block += kBlockRows * kBlockStride) {
    const int64_t depth = lesser(kCallDepth, a.columns - first);
    copy_block(a.as<T>() + first * a.column_stride, a.row_stride, a.column_stride, static_cast<int>(a.rows),
               static_cast<int>(depth), block, kBlockStride);
    for (int64_t r = 0; r < round_up(a.rows, kRowStep); ++r) {
      const int64_t filled = r < a.rows ? depth : 0;
      std::memset(block + r * kBlockStride + filled, 0,
                  (round_up(depth, kDepthStep) - filled) * sizeof(Packed));
    }
  }
}

template <class Packed>
void multiply_block(const Packed* block, const Packed* panel, int64_t rows, int64_t depth, float* sums) {
  using Element = std::conditional_t<std::is_same_v<Packed, float>, float, at::BFloat16>;
  for (int64_t first = 0; first < depth; first += kCallDepth, block += kBlockRows * kBlockStride) {
    blas::brgemm(round_up(rows, kRowStep), kPanelColumns,
                 round_up(lesser(kCallDepth, depth - first), kDepthStep), kBlockStride, kPanelColumns,
                 kPanelColumns, first > 0, reinterpret_cast<const Element*>(block),
                 reinterpret_cast<const Element*>(panel + first * kPanelColumns), sums,
                 !std::is_same_v<Packed, float>);
  }
}

void store_sums(const float* sums, const Matrix& c, bool accumulate) {
  with_type(c.type, [&]<class T>(T) {
    vectorized([=] {
      for (int64_t r = 0; r < c.rows; ++r) {
        T* to = c.as<T>() + r * c.row_stride;
        const float* from = sums + r * kPanelColumns;
        if (accumulate) {
          Lanes{}.each(static_cast<int>(c.columns),
                       [&](int i) { kernels::store(to[i], kernels::load(to[i]) + from[i]); });
        } else {
          Lanes{}.each(static_cast<int>(c.columns), [&](int i) { kernels::store(to[i], from[i]); });
        }
      }
    });
  });
}

Matrix panel_columns(const Matrix& matrix, int64_t panel, int64_t panels = 1) {
  return matrix.column_range(panel * kPanelColumns,
                             lesser(panels * kPanelColumns, matrix.columns - panel * kPanelColumns));
}

}  // namespace

bool has_bf16_instructions() {
#ifdef __x86_64__
  static const bool usable = [] {
    if (vector_unit() != VectorUnit::kAvx512 || !__builtin_cpu_supports("avx512bf16")) return false;
    // Some builds of PyTorch leave the kernel out, and say so only when it is called.
    std::vector<Bf16> zeros(kBlockRows * kBlockStride);
    std::vector<float> sums(kBlockRows * kPanelColumns);
    try {
      multiply_block(zeros.data(), zeros.data(), kRowStep, kDepthStep, sums.data());
      blas::brgemm_release();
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

Tensor allocate_panels(int64_t count, int64_t depth, Type type) {
  return allocate({count, round_up(depth, kDepthStep) * kPanelColumns}, packed_type(type), Device::kCpu);
}

Tensor allocate_row_blocks(int64_t depth, Type type) {
  return allocate({thread_count(), ceil_div(depth, kCallDepth) * kBlockRows * kBlockStride},
                  packed_type(type), Device::kCpu);
}

void pack_panels(const Matrix& b, const Matrix& panels) {
  parallel_tasks(ceil_div(b.columns, kPanelColumns), [&](int64_t panel, int /*thread*/) {
    with_packing(b.type, [&]<class T, class Packed>(T, Packed) {
      vectorized([from = panel_columns(b, panel), to = panels.row_range(panel, 1).as<Packed>()] {
        pack_panel<Packed, T>(from, to);
      });
    });
  });
}

void multiply_panels(const Matrix& a, const Matrix& panels, const Matrix& c, int64_t part, int64_t parts,
                     const Matrix& row_block, bool accumulate) {
  const int64_t count = ceil_div(c.columns, kPanelColumns);
  alignas(64) std::array<float, kBlockRows * kPanelColumns> sums;
  with_packing(a.type, [&]<class T, class Packed>(T, Packed) {
    for (int64_t first = 0; first < a.rows; first += kBlockRows) {
      const int64_t rows = lesser(kBlockRows, a.rows - first);
      vectorized(
          [from = a.row_range(first, rows), to = row_block.as<Packed>()] { pack_rows<Packed, T>(from, to); });
      for (int64_t panel = count * part / parts; panel < count * (part + 1) / parts; ++panel) {
        multiply_block(row_block.as<Packed>(), panels.row_range(panel, 1).as<Packed>(), rows, a.columns,
                       sums.data());
        store_sums(sums.data(), panel_columns(c.row_range(first, rows), panel), accumulate);
      }
    }
    blas::brgemm_release(!std::is_same_v<Packed, float>);
  });
}

void panel_product(const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate) {
  // A 16-bit result cannot hold a partial sum, so its whole depth is taken in one pass.
  const int64_t pass_depth = c.type == at::kFloat ? kPassDepth : greater(kPassDepth, a.columns);
  const int64_t pass_panels = greater<int64_t>(1, kPassPanels * kPassDepth / pass_depth);
  const Tensor panels = allocate_panels(pass_panels, pass_depth, a.type);
  const Tensor row_blocks = allocate_row_blocks(pass_depth, a.type);
  if (DryRun::active()) return;

  const int64_t blocks = ceil_div(a.rows, kBlockRows);
  for (int64_t panel = 0; panel * kPanelColumns < b.columns; panel += pass_panels) {
    const Matrix out = panel_columns(c, panel, pass_panels);
    const int64_t parts = lesser(ceil_div(out.columns, kPanelColumns), ceil_div(4L * thread_count(), blocks));
    for (int64_t first = 0; first < a.columns; first += pass_depth) {
      const int64_t depth = lesser(pass_depth, a.columns - first);
      const Matrix dense = Matrix(panels).shaped(pass_panels, round_up(depth, kDepthStep) * kPanelColumns);
      pack_panels(panel_columns(b, panel, pass_panels).row_range(first, depth), dense);
      parallel_tasks(blocks * parts, [&](int64_t task, int thread) {
        const int64_t row = task / parts * kBlockRows;
        const int64_t rows = lesser(kBlockRows, a.rows - row);
        multiply_panels(a.row_range(row, rows).column_range(first, depth), dense, out.row_range(row, rows),
                        task % parts, parts, Matrix(row_blocks).row_range(thread, 1),
                        accumulate || first > 0);
      });
    }
  }
}

}  // namespace voxfit::cpu
