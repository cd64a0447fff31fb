#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "voxfit/base/files.h"
#include "voxfit/data/line_reader.h"

namespace voxfit {

// One entry of a manifest, as it is written there.
struct ManifestRow {
  int64_t line = 0;
  std::string path;
  std::string text;
  std::string fault;  // if not empty, why the row cannot be used
};

// Streams the rows of one format. Trouble with a row goes into its `fault`; trouble with the whole file
// throws an InputError.
class ManifestReader {
 public:
  virtual ~ManifestReader() = default;
  virtual std::optional<ManifestRow> next() = 0;
};

// Recognises the format from the content.
std::unique_ptr<ManifestReader> open_manifest(const Path& path);

// The formats. `lines` has at least one filled line.
std::unique_ptr<ManifestReader> read_tsv(std::unique_ptr<LineReader> lines);
std::unique_ptr<ManifestReader> read_json_lines(std::unique_ptr<LineReader> lines);

}  // namespace voxfit
