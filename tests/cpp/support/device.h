#pragma once

#include <cstdlib>
#include <string>

#include "voxfit/memory/ledger.h"

namespace voxfit {

// VOXFIT_TEST_DEVICE=cuda runs the same tests on a GPU.
inline std::string test_device_name() {
  const char* name = std::getenv("VOXFIT_TEST_DEVICE");
  return name != nullptr ? name : "cpu";
}

inline Device test_device() { return test_device_name() == "cuda" ? Device::kCuda : Device::kCpu; }

}  // namespace voxfit
