#pragma once

#include <nlohmann/json.hpp>

#include "voxfit/base/error.h"
#include "voxfit/base/files.h"
#include "voxfit/base/settings.h"

namespace voxfit {

// Calls `use` with a file's JSON; what is missing from it or of the wrong type means that the file is
// damaged.
template <class Use>
auto with_json(const Path& file, Use use) {
  try {
    return use(Json::parse(read_file(file)));
  } catch (const Json::exception& error) {
    throw InputError(file.string(), ": is damaged (", error.what(), "). Restore it from a copy.");
  }
}

inline void write_json(const Path& file, const Json& value) {
  write_file(file, value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace voxfit
