#pragma once

#include "voxfit/ops/matrix.h"

namespace voxfit {

// c (+)= a b, summed in fp32. a [M, K] and b [K, N] have one type, and c [M, N] has that or fp32.
// Each has a stride of 1 along one side; c has it along its rows.
void gemm(Device device, const Matrix& a, const Matrix& b, const Matrix& c, bool accumulate = false);

// Whether products in bf16 run faster than in fp32.
bool has_fast_bf16(Device device);

// A few rows at a time against the same weights, as in a recurrence: for each group, c[g] = a[g] b[g].
// The weights are laid out for the library once.
class RepeatedProduct {
 public:
  // `weights` holds each group's b [K, N], or with `transposed` each one's [N, K], one under the other.
  RepeatedProduct(Device device, const Matrix& weights, int64_t groups, bool transposed);

  // a [groups, capacity, K] and c [groups, capacity, N] in fp32; only the first `rows` of each group are
  // used.
  void multiply(const Tensor& a, const Tensor& c, int64_t rows) const;

 private:
  Matrix group(int64_t index) const;

  Device device_;
  Matrix weights_;
  int64_t groups_;
  bool transposed_;
  Tensor panels_;
};

}  // namespace voxfit
