#pragma once

#include "voxfit/task/host.h"
#include "voxfit/task/task.h"

namespace voxfit {

std::unique_ptr<Task> make_gpt2(Settings& settings, const Host& host);

}  // namespace voxfit
