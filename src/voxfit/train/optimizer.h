#pragma once

#include "voxfit/base/settings.h"
#include "voxfit/nn/parameters.h"
#include "voxfit/ops/update.h"

namespace voxfit {

// Adam, AdamW or Nesterov's SGD, with clipping by the whole gradient's norm. It also moves the running
// statistics. Once allocated, it allocates nothing.
class Optimizer {
 public:
  // Reads `optimizer.*`, apart from the rate.
  explicit Optimizer(Settings& settings);

  // A GPU can reach moments in host memory, at the speed of the bus.
  void allocate(const Parameters& parameters, Device device, bool moments_on_host);

  // Of the gradient divided by `loss_scale`.
  double gradient_norm(double loss_scale) const;

  struct Update {
    double rate = 0, gradient_norm = 0, loss_scale = 1;
    int64_t number = 1;    // from 1
    int64_t examples = 1;  // in the step
  };

  // Leaves the gradient at zero.
  void update(const Update& step) const;
  void discard_gradient() const;

  // Under the names that PyTorch's optimizers give them.
  std::vector<NamedTensor> moments() const;

 private:
  std::string name_;
  double beta1_, beta2_, epsilon_, weight_decay_, clip_;
  Device device_ = Device::kCpu;
  const Parameters* parameters_ = nullptr;
  UpdateBuffers buffers_;  // the trained parameters' parts
  Tensor norm_partials_, statistics_, statistic_sums_;
};

}  // namespace voxfit
