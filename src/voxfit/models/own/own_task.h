#pragma once

#include "voxfit/task/host.h"
#include "voxfit/task/task.h"

namespace voxfit {

// The task around the host's own model.
std::unique_ptr<Task> make_own_task(Settings& settings, const Host& host);

}  // namespace voxfit
