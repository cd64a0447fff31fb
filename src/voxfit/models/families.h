#pragma once

#include "voxfit/task/host.h"
#include "voxfit/task/task.h"

namespace voxfit {

// The task that `model.family` names.
std::unique_ptr<Task> make_task(Settings& settings, const Host& host);

}  // namespace voxfit
