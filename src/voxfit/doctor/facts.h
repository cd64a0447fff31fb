#pragma once

#include <nlohmann/json.hpp>

#include "voxfit/base/files.h"
#include "voxfit/base/settings.h"

namespace voxfit {

// What this process can see of its machine that bears on training with others: `host`, `shared_memory`,
// `locked_memory` and `open_files` (limits; -1 is none), `rdma_ports`, `interfaces`, `environment`, and
// `disk` for the folder `out`.
Json machine_facts(const Path& out);

}  // namespace voxfit
