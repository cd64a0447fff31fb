#pragma once

#include "voxfit/base/files.h"
#include "voxfit/base/settings.h"

// The records of a TensorBoard event file, as bytes to append to it.
namespace voxfit::events {

// A new name in the folder, which sorts after the earlier ones.
Path new_file(const Path& folder);

// A file's first. They tell TensorBoard to forget what earlier files hold after `step`.
std::string opening(int64_t step);

// Each number of a log's line, at its `step`, under the tag section/name.
std::string scalars(const std::string& section, const Json& line);

}  // namespace voxfit::events
