#pragma once

#include "voxfit/base/settings.h"
#include "voxfit/nn/parameters.h"
#include "voxfit/ops/adam.h"

namespace voxfit {

// Adam or AdamW, with clipping by the whole gradient's norm. Once allocated, it allocates nothing.
class Optimizer {
 public:
  // Reads `optimizer.*`, apart from the rate.
  explicit Optimizer(Settings& settings);

  // A GPU can reach moments in host memory, at the speed of the bus.
  void allocate(const Parameters& parameters, Device device, bool moments_on_host);

  // Of the gradient divided by `loss_scale`.
  double gradient_norm(double loss_scale) const;

  // Leaves the gradient at zero. `update` counts from 1.
  void update(double rate, double gradient_norm, double loss_scale, int64_t update) const;
  void discard_gradient() const;

  const Tensor& first_moments() const { return buffers_.first_moments; }
  const Tensor& second_moments() const { return buffers_.second_moments; }

 private:
  bool decoupled_;
  double beta1_, beta2_, epsilon_, weight_decay_, clip_;
  Device device_ = Device::kCpu;
  AdamBuffers buffers_;
  Tensor norm_partials_;
};

}  // namespace voxfit
