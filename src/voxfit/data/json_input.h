#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace voxfit {

// Parses JSON from a user's file. Of an outermost object it keeps only the members that `wanted` accepts.
// Bad syntax or deep nesting throws an InputError with the cause, to which the caller adds the place.
nlohmann::json parse_json(std::string_view text, const std::function<bool(const std::string& key)>& wanted);

}  // namespace voxfit
