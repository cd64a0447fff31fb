#pragma once

#include <cstdint>
#include <string>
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
// Tabs, commas, semicolons or spaces separate them.
std::vector<ListedLength> read_length_table(const Path& path, const std::string& encoding = "");

}  // namespace voxfit
