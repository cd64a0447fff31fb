#pragma once

// The optimizer's passes over flat fp32 buffers, whose length is a multiple of kernels::kFlatRow.

#include "voxfit/memory/ledger.h"
#include "voxfit/ops/kernels/update.h"

namespace voxfit {

int64_t norm_partials(int64_t values);

// The 2-norm of scale * values. `partials` is fp32 scratch of norm_partials() values.
double flat_norm(Device device, const Tensor& values, float scale, const Tensor& partials);

struct UpdateBuffers {
  Tensor weights, operands, gradients, first_moments, second_moments;
  Tensor row_decays;  // uint8: whether weight decay applies to each flat row
};

void adam_update(Device device, const UpdateBuffers& buffers, const kernels::AdamCoefficients& coefficients);

// Takes no second moments.
void momentum_update(Device device, const UpdateBuffers& buffers,
                     const kernels::MomentumCoefficients& coefficients);

// values = (1 - share) values + share * sums / count, and clears the sums.
void move_towards_mean(Device device, const Tensor& values, const Tensor& sums, int64_t count, float share);

}  // namespace voxfit
