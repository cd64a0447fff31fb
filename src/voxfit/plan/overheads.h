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
int64_t process_bytes(Key job, Hardware hardware, int loader_threads, int64_t tensor_bytes_now);

// All that this process could hold on the device now. Workers share their machine's free memory evenly.
int64_t obtainable_bytes(Device device, int local_workers);

// The CUDA context, and the code of the libraries that it loads. An estimate, from the largest cards.
inline constexpr int64_t kCardOverheadBytes = 800 * kMiB;

// What talking to other workers adds: Gloo's threads and buffers, and on a GPU NCCL's. Estimates.
inline constexpr int64_t kLinkBytes = 24 * kMiB;
inline constexpr int64_t kCardLinkBytes = 512 * kMiB;

// A worker among several has all of PyTorch loaded, for its process group. For a plan that is made by one
// alone.
inline constexpr int64_t kWorkerLibraryBytes = 560 * kMiB;

}  // namespace voxfit
