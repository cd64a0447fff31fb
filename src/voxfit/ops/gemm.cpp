#include "voxfit/ops/gemm.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/from_blob.h>

#include "voxfit/base/portable.h"
#include "voxfit/memory/card.h"
#include "voxfit/ops/cpu/panel_product.h"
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

// BLAS gets one tile of c on each thread. Its own buffers, which the ledger cannot see, grow with a product's
// sides, so the tiles keep them small.
void blas_product(const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate) {
  constexpr int64_t kLongestSide = 1024;
  constexpr int64_t kSideStep = 16;
  constexpr int64_t kProductsWorthATask = 1 << 19;
  const int64_t threads = cpu::in_parallel_task() ? 1 : cpu::thread_count();
  int64_t down = ceil_div(c.rows, kLongestSide);
  int64_t across = ceil_div(c.columns, kLongestSide);
  while (down * across % threads != 0 && down * across < 8 * threads &&
         c.rows * c.columns * a.columns > 2 * down * across * kProductsWorthATask) {
    ++(c.rows * across >= c.columns * down ? down : across);
  }
  const int64_t height = round_up(ceil_div(c.rows, down), kSideStep);
  const int64_t width = round_up(ceil_div(c.columns, across), kSideStep);
  across = ceil_div(c.columns, width);
  cpu::parallel_tasks(ceil_div(c.rows, height) * across, [&](int64_t tile, int /*thread*/) {
    const int64_t row = tile / across * height;
    const int64_t column = tile % across * width;
    const int64_t rows = lesser(height, c.rows - row);
    const int64_t columns = lesser(width, c.columns - column);
    library_product(Device::kCpu, a.row_range(row, rows), b.column_range(column, columns),
                    c.row_range(row, rows).column_range(column, columns), accumulate);
  });
}

}  // namespace

void gemm(Device device, const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate) {
  require(a.columns == b.rows && c.rows == a.rows && c.columns == b.columns, "gemm: [", a.rows, ", ",
          a.columns, "] times [", b.rows, ", ", b.columns, "] into [", c.rows, ", ", c.columns, "]");
  require(a.type == b.type && (c.type == a.type || c.type == at::kFloat), "gemm: ", a.type, " times ", b.type,
          " into ", c.type);
  // ATen's CPU product gives no fp32 result from 16-bit factors.
  if (device == Device::kCpu && a.type != at::kFloat) return cpu::panel_product(a, b, c, accumulate);
  if (DryRun::active()) return;
  if (device == Device::kCpu) return blas_product(a, b, c, accumulate);
  library_product(device, a, b, c, accumulate);
}

bool has_fast_bf16(Device device) {
  return device == Device::kCpu ? cpu::has_bf16_instructions() : card::has_bf16();
}

RepeatedProduct::RepeatedProduct(Device device, const Matrix& weights, int64_t groups, bool transposed)
    : device_(device), weights_(weights), groups_(groups), transposed_(transposed) {
  if (device != Device::kCpu) return;
  const Matrix first = group(0);
  panels_ =
      cpu::allocate_panels(groups * ceil_div(first.columns, cpu::kPanelColumns), first.rows, first.type);
  scratch_ = cpu::allocate_row_blocks(first.rows, first.type);
  if (DryRun::active()) return;
  const int64_t each = panels_.size(0) / groups;
  for (int64_t index = 0; index < groups; ++index)
    cpu::pack_panels(group(index), Matrix(panels_).row_range(index * each, each));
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
  cpu::parallel_tasks(groups_ * parts, [&](int64_t task, int thread) {
    const int64_t index = task / parts;
    cpu::multiply_panels(Matrix(a).row_range(index * capacity, rows),
                         Matrix(panels_).row_range(index * panels, panels),
                         Matrix(c).row_range(index * capacity, rows), task % parts, parts,
                         Matrix(scratch_).row_range(thread, 1), false);
  });
}

}  // namespace voxfit
