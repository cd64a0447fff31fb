#pragma once

// Memory that is not a tensor.

#include "voxfit/base/random.h"
#include "voxfit/task/task.h"

namespace voxfit {

// The most host memory that this process will hold beside its tensors: its resident set now, plus an
// allowance for what running adds. `job` names the model and data.
//
// A resident set varies a little from one process to the next, and a budget that `plan` states must hold for
// `train`. So the figure is rounded up and kept in the cache, and used again while it is true and close.
int64_t process_bytes(Key job, Hardware hardware, int loader_threads);

// All that this process could hold on the device now.
int64_t obtainable_bytes(Device device);

// The CUDA context, and the code of the libraries that it loads. An estimate, from the largest cards.
inline constexpr int64_t kCardOverheadBytes = 800 * kMiB;

}  // namespace voxfit
