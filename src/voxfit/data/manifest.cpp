#include "voxfit/data/manifest.h"

#include <utility>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"

namespace voxfit {

std::unique_ptr<ManifestReader> open_manifest(const Path& path) {
  auto lines = std::make_unique<LineReader>(path);
  const Line* first = lines->peek_filled();
  if (first == nullptr)
    throw InputError(path.string(), ": is empty, but must list audio files and their texts.");
  return trim(first->text).starts_with('{') ? read_json_lines(std::move(lines)) : read_tsv(std::move(lines));
}

}  // namespace voxfit
