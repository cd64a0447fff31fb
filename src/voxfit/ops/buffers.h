#pragma once

// Filling, copying and summing of plain buffers. Nothing here is recorded for a backward pass.

#include "voxfit/ops/kernels/kernel.h"
#include "voxfit/ops/matrix.h"
#include "voxfit/ops/parameter.h"

namespace voxfit {

void fill_zero(Device device, const Tensor& tensor);

// Of fp32. The values depend on the key alone, not on the device.
void fill_uniform(Device device, const Tensor& tensor, Initial initial, Key key);

struct TransferOptions {
  bool accumulate = false;
  float scale = 1;
  kernels::DropoutMask mask;
  Tensor from_rows, to_rows;  // uploaded lists of int32 that pick the rows on either side
};

// to (+)= scale * mask * from, converting between fp32 and a 16-bit type if need be.
void transfer(Device device, const Matrix& from, const Matrix& to, const TransferOptions& options = {});

// The tensor itself if it has that type, else a converted copy.
Tensor as_type(Device device, const Tensor& tensor, Type type);

// These two do nothing if `total` is undefined, as the gradient of a frozen parameter is.
// total += the sum of the rows of `partials` [chunks, ...], in fp32.
void add_chunks(Device device, const Tensor& partials, const Tensor& total);

// total += the sum of the rows of `values`, which are contiguous.
void add_column_sums(Device device, const Matrix& values, const Tensor& total);

// table[ids[r]] += values[r], for a table in fp32.
void add_to_rows(Device device, const Tensor& values, const std::vector<int32_t>& ids, const Tensor& table);

}  // namespace voxfit
