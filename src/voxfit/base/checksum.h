#pragma once

#include <cstdint>

#include "voxfit/base/files.h"

namespace voxfit {

// The CRC-32 of a file, as zip and gzip have it.
uint32_t checksum_of(const Path& path);

}  // namespace voxfit
