#pragma once

#include <string>
#include <vector>

#include "voxfit/base/settings.h"

namespace voxfit {

struct Finding {
  bool is_fatal;  // else a warning
  int rank;
  std::string cause, fix;
};

// From every worker's machine_facts(), by rank, with these beside them where they are known:
//
//   local_size   the workers on its machine
//   route        its own address on the way to the other machines, if there are any
//   gpu          {uuid, driver, runtime, nccl, error, broken_copies}, the versions of CUDA as 12060
//   for 12.6 log          what NCCL or Gloo said when the all-reduce failed
std::vector<Finding> findings_from(const Json& workers);

}  // namespace voxfit
