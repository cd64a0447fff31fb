#pragma once

#include "voxfit/task/host.h"
#include "voxfit/task/task.h"

namespace voxfit {

std::unique_ptr<Task> make_ecapa(Settings& settings, const Host& host);

}  // namespace voxfit
