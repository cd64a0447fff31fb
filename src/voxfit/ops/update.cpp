#include "voxfit/ops/update.h"

#include <cmath>
#include <numeric>

#include "voxfit/ops/buffers.h"
#include "voxfit/ops/launch.h"

namespace voxfit {
namespace {

constexpr int64_t kValuesPerPartial = 8192;

}  // namespace

int64_t norm_partials(int64_t values) { return ceil_div(values, kValuesPerPartial); }

double flat_norm(Device device, const Tensor& values, float scale, const Tensor& partials) {
  launch(device, partials.numel(), kValuesPerPartial,
         kernels::SumSquares{pointer(values), pointer(partials), values.numel(), kValuesPerPartial, scale});
  const std::vector<float> sums = download<float>(partials);
  return std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
}

void adam_update(Device device, const UpdateBuffers& buffers, const kernels::AdamCoefficients& coefficients) {
  with_type(buffers.operands.scalar_type(), [&]<class T>(T) {
    launch(device, buffers.weights.numel() / kernels::kFlatRow, kernels::kFlatRow,
           kernels::AdamUpdate<T>{pointer(buffers.weights), pointer(buffers.gradients),
                                  pointer(buffers.first_moments), pointer(buffers.second_moments),
                                  pointer<T>(buffers.operands), pointer<uint8_t>(buffers.row_decays),
                                  coefficients});
  });
}

void momentum_update(Device device, const UpdateBuffers& buffers,
                     const kernels::MomentumCoefficients& coefficients) {
  with_type(buffers.operands.scalar_type(), [&]<class T>(T) {
    launch(device, buffers.weights.numel() / kernels::kFlatRow, kernels::kFlatRow,
           kernels::MomentumUpdate<T>{pointer(buffers.weights), pointer(buffers.gradients),
                                      pointer(buffers.first_moments), pointer<T>(buffers.operands),
                                      coefficients});
  });
}

void move_towards_mean(Device device, const Tensor& values, const Tensor& sums, int64_t count, float share) {
  transfer(device, values, values, {.scale = 1 - share});
  transfer(device, sums, values, {.accumulate = true, .scale = share / static_cast<float>(count)});
  fill_zero(device, sums);
}

}  // namespace voxfit
