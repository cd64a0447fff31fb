#pragma once

#include <cstdint>

#include "voxfit/base/files.h"

namespace voxfit {

// What the system says of this process and its container.

int64_t resident_bytes();
int64_t peak_resident_bytes();

// The machine's memory, or the lowest limit of the control groups. `root` stands for "/".
int64_t total_host_bytes(const Path& root = "/");

// What this process could hold: its resident set plus what is free, under every control group's limit.
int64_t obtainable_host_bytes(const Path& root = "/");

// The cores that the control groups' quotas pay for, rounded up; a large number if there is no quota.
int core_quota(const Path& root = "/");

// Hands the C heap's free pages back to the system.
void trim_heap();

}  // namespace voxfit
