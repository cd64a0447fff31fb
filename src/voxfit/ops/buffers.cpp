#include "voxfit/ops/buffers.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "voxfit/base/units.h"
#include "voxfit/ops/kernels/basic.h"
#include "voxfit/ops/launch.h"

namespace voxfit {

using kernels::kFlatRow;

void fill_zero(Device device, const Tensor& tensor) {
  if (DryRun::active()) return;
  const auto bytes = static_cast<int64_t>(tensor.nbytes());
  if (device == Device::kCpu) {
    cpu::parallel_tasks(ceil_div(bytes, kMiB), [&](int64_t part, int /*thread*/) {
      std::memset(pointer<std::byte>(tensor) + part * kMiB, 0, lesser(kMiB, bytes - part * kMiB));
    });
    return;
  }
#ifdef VOXFIT_CUDA
  cuda::zero(tensor.data_ptr(), bytes, card::stream());
#endif
}

void fill_uniform(Device device, const Tensor& tensor, Initial initial, Key key) {
  launch(device, ceil_div(tensor.numel(), kFlatRow), kFlatRow,
         kernels::FillUniform{pointer(tensor), tensor.numel(), initial.centre, initial.spread,
                              initial.first_offset, key});
}

void transfer(Device device, const Matrix& from, const Matrix& to, const TransferOptions& options) {
  const Tensor& listed = options.from_rows.defined() ? options.from_rows : options.to_rows;
  const int64_t rows = listed.defined() ? static_cast<int64_t>(listed.nbytes() / sizeof(int32_t)) : to.rows;
  require(from.columns == to.columns && (options.from_rows.defined() || from.rows == rows), "transfer: [",
          from.rows, ", ", from.columns, "] into [", rows, ", ", to.columns, "]");
  const auto run = [&]<class From, class To>(From, To) {
    launch(device, rows, to.columns,
           kernels::Transfer<From, To>{from.as<From>(), to.as<To>(), pointer<int32_t>(options.from_rows),
                                       pointer<int32_t>(options.to_rows), from.row_stride, to.row_stride,
                                       static_cast<int>(to.columns), options.scale, options.accumulate,
                                       options.mask});
  };
  if (to.type == at::kFloat) {
    with_type(from.type, [&](auto value) { run(value, float{}); });
  } else {
    with_types(from.type, to.type, run);
  }
}

Tensor as_type(Device device, const Tensor& tensor, Type type) {
  if (tensor.scalar_type() == type) return tensor;
  Tensor converted = allocate(tensor.sizes(), type, device);
  transfer(device, tensor, converted);
  return converted;
}

void add_chunks(Device device, const Tensor& partials, const Tensor& total) {
  if (!total.defined()) return;
  launch(device, ceil_div(total.numel(), kFlatRow), kFlatRow,
         kernels::AddChunks{pointer(partials), pointer(total), partials.size(0), total.numel()},
         partials.size(0));
}

void add_column_sums(Device device, const Matrix& values, const Tensor& total) {
  if (!total.defined()) return;
  constexpr int64_t kMostChunks = 256;
  const int64_t chunks = lesser(kMostChunks, ceil_div(values.rows, kernels::kChunkRows));
  const int64_t chunk_size = ceil_div(values.rows, chunks);
  const Tensor partials = allocate({chunks, values.columns}, at::kFloat, device);
  with_type(values.type, [&]<class T>(T) {
    launch(
        device, chunks, values.columns,
        kernels::SumChunks<T>{values.as<T>(), pointer(partials), values.rows, chunk_size, width_of(partials)},
        chunk_size);
  });
  add_chunks(device, partials, total);
}

void add_to_rows(Device device, const Tensor& values, const std::vector<int32_t>& ids, const Tensor& table) {
  std::vector<int32_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t row) { return ids[row]; });
  const Tensor device_ids = upload(ids, device);
  const Tensor device_order = upload(order, device);
  with_type(values.scalar_type(), [&]<class T>(T) {
    launch(device, std::ssize(ids), width_of(table),
           kernels::EmbeddingBackward<T>{pointer<T>(values), pointer<int32_t>(device_ids),
                                         pointer<int32_t>(device_order), pointer(table), std::ssize(ids),
                                         width_of(table)});
  });
}

}  // namespace voxfit
