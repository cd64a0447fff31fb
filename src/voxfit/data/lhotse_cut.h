#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "voxfit/data/manifest.h"

namespace voxfit {

// Whether it is one of the keys that Lhotse's objects are read by, or known by.
bool is_lhotse_key(std::string_view key);
bool is_lhotse_object(const nlohmann::json& object);

// A row for each of the cut's supervisions or, if it has none and only audio is needed, for the cut itself.
// `place` holds the file and the line. Throws an InputError, without the place, if the cut cannot be used.
std::vector<ManifestRow> read_lhotse_cut(const nlohmann::json& cut, const ManifestRow& place,
                                         CorpusOptions::Needs needs);

}  // namespace voxfit
