#pragma once

#include "voxfit/ops/kernels/time_convolution.h"
#include "voxfit/ops/pass.h"

namespace voxfit {

// Convolutions along each sequence.

using kernels::Taps;

// Each channel alone, with zeros beyond the ends of a sequence. The weight is [taps, width], and `past` of
// the taps look back. The result is in fp32.
Var depthwise_convolution(Pass& pass, const Var& x, const Packing& packing, Affine layer, int past);

// The memory block of an FSMN (Zhang et al., 2018).
struct MemoryBlock {
  const Parameter* weight = nullptr;  // [taps, width]
  int past = 0;
  Dropout inside, after;
};

// residual + after(inside(v + the depthwise convolution of v)), in fp32, where v is the last columns of x.
// The residual's value may be undefined.
Var add_memory(Pass& pass, const Var& residual, const Var& x, const Packing& packing,
               const MemoryBlock& block);

// relu(a convolution over all channels), whose weight is [out, taps * in]. x and the result have the type of
// the products.
Var rectified_convolution(Pass& pass, const Var& x, const Packing& packing, Affine layer, Taps taps);

// A transposed convolution whose stride is its length: each row becomes several. The weight is [times * out,
// in] and the bias [out].
Var upsample(Pass& pass, const Var& x, Affine layer);

}  // namespace voxfit
