#include "voxfit/ops/gemm.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/from_blob.h>

#include "voxfit/base/portable.h"
#include "voxfit/memory/card.h"
#include "voxfit/ops/cpu/lanes.h"
#include "voxfit/ops/cpu/panel_product.h"
#include "voxfit/ops/cpu/row_product.h"
#include "voxfit/ops/cpu/threads.h"

namespace voxfit {
namespace {

Tensor view_of(Device device, const Matrix& matrix, Shape shape, Shape strides) {
  const c10::Device place = device == Device::kCpu
                                ? c10::Device(at::kCPU)
                                : c10::Device(at::kCUDA, static_cast<c10::DeviceIndex>(card::index()));
  return at::for_blob(matrix.data, shape)
      .strides(strides)
      .options(at::TensorOptions(place).dtype(matrix.type))
      .target_device(place)
      .make_tensor();
}

Tensor view_of(Device device, const Matrix& matrix) {
  return view_of(device, matrix, {matrix.rows, matrix.columns}, {matrix.row_stride, matrix.column_stride});
}

void library_product(Device device, const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate) {
  Tensor out = view_of(device, c);
  if (c.type == a.type) {
    at::addmm_out(out, out, view_of(device, a), view_of(device, b), accumulate ? 1 : 0);
  } else {
    at::addmm_out(out, out, view_of(device, a), view_of(device, b), c.type, accumulate ? 1 : 0);
  }
}

struct TileSides {
  int64_t most_rows, most_columns;
  int64_t row_step, column_step;
};

// Cuts c into equal tiles, as many as keep every thread busy, and calls `body(first column, rows of a,
// tile)`.
template <class Body>
void for_tiles_of(const Matrix& a, const Matrix& c, TileSides sides, Body body) {
  constexpr int64_t kProductsWorthATask = 1 << 19;
  constexpr int64_t kRowsWorthARead = 16;  // of b
  const int64_t threads = cpu::in_parallel_task() ? 1 : cpu::thread_count();
  const int64_t row_steps = ceil_div(c.rows, sides.row_step);
  const int64_t column_steps = ceil_div(c.columns, sides.column_step);
  int64_t down = ceil_div(c.rows, sides.most_rows);
  int64_t across = ceil_div(c.columns, sides.most_columns);
  while (down * across % threads != 0 && down * across < 8 * threads &&
         (down < row_steps || across < column_steps) &&
         greater(c.rows, kRowsWorthARead) * c.columns * a.columns > 2 * down * across * kProductsWorthATask) {
    ++(across == column_steps || (down < row_steps && c.rows * across >= c.columns * down) ? down : across);
  }
  cpu::parallel_tasks(down * across, [&](int64_t tile, int /*thread*/) {
    const auto top = [&](int64_t part) { return lesser(c.rows, row_steps * part / down * sides.row_step); };
    const auto left = [&](int64_t part) {
      return lesser(c.columns, column_steps * part / across * sides.column_step);
    };
    const int64_t row = top(tile / across);
    const int64_t column = left(tile % across);
    const int64_t rows = top(tile / across + 1) - row;
    body(column, a.row_range(row, rows),
         c.row_range(row, rows).column_range(column, left(tile % across + 1) - column));
  });
}

constexpr TileSides kPanelTiles{cpu::kTileRows, cpu::kTileColumns, cpu::kRowStep, cpu::kPanelColumns};
// BLAS's own buffers, which the ledger cannot see, grow with a product's sides, so tiles keep them small.
constexpr TileSides kBlasTiles{1024, 1024, 16, 16};

// BLAS gives no fp32 result from 16-bit factors. And MKL leaves AVX-512 unused on AMD's CPUs, where oneDNN is
// then twice as fast.
bool suits_blas(Type type) {
#ifdef __x86_64__
  if (cpu::vector_unit() == cpu::VectorUnit::kAvx512 && __builtin_cpu_is("amd")) return false;
#endif
  return type == at::kFloat;
}

void cpu_product(const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate) {
  const bool by_blas = suits_blas(a.type);
  for_tiles_of(a, c, by_blas ? kBlasTiles : kPanelTiles,
               [&](int64_t column, const Matrix& rows, const Matrix& tile) {
                 const Matrix columns = b.column_range(column, tile.columns);
                 if (cpu::suits_row_product(a, b)) return cpu::row_product(rows, columns, tile, accumulate);
                 if (by_blas) return library_product(Device::kCpu, rows, columns, tile, accumulate);
                 cpu::panel_product(rows, columns, tile, accumulate);
               });
}

}  // namespace

void gemm(Device device, const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate) {
  require(a.columns > 0 && a.columns == b.rows && c.rows == a.rows && c.columns == b.columns, "gemm: [",
          a.rows, ", ", a.columns, "] times [", b.rows, ", ", b.columns, "] into [", c.rows, ", ", c.columns,
          "]");
  require(a.type == b.type && (c.type == a.type || c.type == at::kFloat), "gemm: ", a.type, " times ", b.type,
          " into ", c.type);
  if (DryRun::active()) return;
  if (device == Device::kCpu) return cpu_product(a, b, c, accumulate);
  library_product(device, a, b, c, accumulate);
}

bool has_fast_bf16(Device device) {
  return device == Device::kCpu ? cpu::has_bf16_instructions() : card::has_bf16();
}

RepeatedProduct::RepeatedProduct(Device device, const Matrix& weights, int64_t groups, bool transposed)
    : device_(device), weights_(weights), groups_(groups), transposed_(transposed) {
  if (device != Device::kCpu) return;
  const Matrix first = group(0);
  const int64_t each = ceil_div(first.columns, cpu::kPanelColumns);
  panels_ = allocate({groups * each, cpu::packed_depth(first.rows, first.type) * cpu::kPanelColumns},
                     at::kInt, device);
  if (DryRun::active()) return;
  cpu::parallel_tasks(groups * each, [&](int64_t panel, int /*thread*/) {
    const int64_t column = panel % each * cpu::kPanelColumns;
    cpu::pack_panels(
        group(panel / each).column_range(column, lesser(cpu::kPanelColumns, first.columns - column)),
        Matrix(panels_).row_range(panel, 1).as<cpu::Word>());
  });
}

Matrix RepeatedProduct::group(int64_t index) const {
  const Matrix stored = weights_.row_range(index * weights_.rows / groups_, weights_.rows / groups_);
  return transposed_ ? stored.transposed() : stored;
}

void RepeatedProduct::multiply(const Tensor& a, const Tensor& c, int64_t rows) const {
  if (DryRun::active()) return;
  const int64_t capacity = a.size(1);
  if (device_ == Device::kCuda) {
    const auto batched = [&](const Matrix& first, int64_t distance) {
      return view_of(device_, first, {groups_, first.rows, first.columns},
                     {distance, first.row_stride, first.column_stride});
    };
    Tensor out = batched(Matrix(c).row_range(0, rows), c.stride(0));
    const Tensor left = batched(Matrix(a).row_range(0, rows), a.stride(0));
    const Tensor right = batched(group(0), weights_.rows / groups_ * weights_.columns);
    if (a.scalar_type() == at::kFloat) {
      at::baddbmm_out(out, out, left, right, 0);
    } else {
      at::baddbmm_out(out, out, left, right, at::kFloat, 0);
    }
    return;
  }
  // A thread takes the same panels at every step, so they stay in its cache if they fit.
  const int64_t panels = panels_.size(0) / groups_;
  const int64_t parts = lesser(panels, ceil_div(cpu::thread_count(), groups_));
  cpu::parallel_tasks(groups_ * parts, [&](int64_t task, int /*thread*/) {
    const int64_t index = task / parts;
    const int64_t first = panels * (task % parts) / parts;
    const int64_t end = lesser(c.size(2), panels * (task % parts + 1) / parts * cpu::kPanelColumns);
    const Matrix out = Matrix(c)
                           .row_range(index * capacity, rows)
                           .column_range(first * cpu::kPanelColumns, end - first * cpu::kPanelColumns);
    for_tiles_of(Matrix(a).row_range(index * capacity, rows), out, kPanelTiles,
                 [&](int64_t column, const Matrix& own, const Matrix& tile) {
                   cpu::multiply_panels(
                       own,
                       Matrix(panels_)
                           .row_range(index * panels + first + column / cpu::kPanelColumns, 1)
                           .as<cpu::Word>(),
                       tile);
                 });
  });
}

}  // namespace voxfit
