#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "voxfit/base/units.h"

namespace voxfit {

// One of Lhotse's cuts can hold hours of aligned words.
inline constexpr int64_t kLongestJsonLine = 8 * kMiB;

// Parses JSON from a user's file. Of an outermost object it keeps only the members that `wanted` accepts.
// Bad syntax, deep nesting or too many objects throws an InputError with the cause, to which the caller adds
// the place.
nlohmann::json parse_json(std::string_view text, const std::function<bool(const std::string& key)>& wanted);

}  // namespace voxfit
