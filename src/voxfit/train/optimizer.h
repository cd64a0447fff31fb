#pragma once

#include "voxfit/base/files.h"
#include "voxfit/base/settings.h"
#include "voxfit/nn/parameters.h"
#include "voxfit/ops/update.h"
#include "voxfit/train/team.h"

namespace voxfit {

// Adam, AdamW or Nesterov's SGD, with clipping by the whole gradient's norm. It also moves the running
// statistics. Once allocated, it allocates nothing. Every worker of the team makes the same calls, with the
// same summed gradient.
class Optimizer {
 public:
  // Reads `optimizer.*`, apart from the rate.
  Optimizer(Settings& settings, Team& team);

  // A GPU can reach moments in host memory, at the speed of the bus. With several `shards`, which are the
  // workers, each holds the moments of one part of the weights, updates that, and sends it to the others.
  void allocate(Parameters& parameters, Device device, bool moments_on_host, int shards = 1);

  bool is_sharded() const { return shards_ > 1; }

  // Of the gradient divided by `loss_scale`.
  double gradient_norm(double loss_scale) const;

  struct Update {
    double rate = 0, gradient_norm = 0, loss_scale = 1;
    int64_t number = 1;          // from 1
    int64_t examples = 1;        // in the step
    int64_t usual_examples = 1;  // a step with fewer, at the end of an epoch, moves the statistics less
  };

  // Leaves the gradient at zero.
  void update(const Update& step) const;
  void discard_gradient() const;

  // The moments whole, under the names that PyTorch's optimizers give them. If they are sharded they pass
  // through the gradient's buffer, so this is for between steps. Only the leader writes.
  void write_moments(const Path& file) const;
  void read_moments(const Path& file, bool may_lack_rows) const;

 private:
  void update_shard(const Update& step) const;
  kernels::Span shard_of(int worker) const;
  std::vector<std::pair<Tensor, std::string>> moments() const;

  Team& team_;
  int shards_ = 1;
  std::string name_;
  double beta1_, beta2_, epsilon_, weight_decay_, clip_;
  Device device_ = Device::kCpu;
  Parameters* parameters_ = nullptr;
  UpdateBuffers buffers_;  // of this worker's shard
  Tensor norm_partials_, statistics_, statistic_sums_;
};

}  // namespace voxfit
