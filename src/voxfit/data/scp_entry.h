#pragma once

#include <optional>
#include <string_view>

#include "voxfit/data/manifest.h"

namespace voxfit {

// Sets the row's path and channel, or its fault, from what follows the id in a wav.scp. Nothing is ever run.
void read_scp_entry(std::string_view entry, ManifestRow& row);

// A channel from 0, given its number in a count that starts at `first`.
std::optional<int32_t> parse_channel(std::string_view number, int32_t first);

}  // namespace voxfit
