#pragma once

#include <optional>
#include <string>
#include <vector>

#include "voxfit/base/files.h"

namespace voxfit {

// KoSpeech's vocabulary: a table with the columns `id` and `char` or `grpm`. Returns the tokens in the order
// of their ids, or nothing if the file has no such header.
std::optional<std::vector<std::string>> read_token_table(const Path& path);

}  // namespace voxfit
