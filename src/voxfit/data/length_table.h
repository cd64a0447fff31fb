#pragma once

#include <cstdint>
#include <vector>

#include "voxfit/base/files.h"

namespace voxfit {

// An utterance that is known by its size alone.
struct ListedLength {
  float seconds;
  int32_t tokens;
  int32_t line;
};

// A header that names the columns `seconds` and `tokens`, then a row of numbers for each utterance.
// Tabs, spaces, commas or semicolons separate them.
std::vector<ListedLength> read_length_table(const Path& path);

}  // namespace voxfit
