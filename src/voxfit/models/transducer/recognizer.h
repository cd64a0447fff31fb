#pragma once

#include "voxfit/task/host.h"
#include "voxfit/task/task.h"

namespace voxfit {

// An encoder under a transducer loss, a CTC loss, or their weighted sum.
std::unique_ptr<Task> make_recognizer(Settings& settings, const Host& host, bool transducer);

}  // namespace voxfit
