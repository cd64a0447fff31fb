#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "voxfit/audio/clip.h"
#include "voxfit/base/random.h"
#include "voxfit/data/manifest.h"

namespace voxfit {

// A row whose `path` is spelled as the file's name is on disk, and whose `file` is absolute or relative to
// named_folder().
struct ScannedRow : ManifestRow {
  Clip clip{};
  std::string notice{}, notice_kind{};
  Key stamp{};  // changes whenever the row or its audio file does
};

enum class ScanDepth : uint8_t {
  kStamp,    // one stat for each file
  kMeasure,  // also measures the audio and normalises the text
};

// The corpus if it is a folder, else the folder that holds it, as the user named it.
Path named_folder(const Path& manifest);

// Goes through a corpus on `threads` threads, and hands its rows to `use` in order, a batch at a time, on
// the calling thread. Returns the digest of all stamps, which is the same at either depth.
Key scan_corpus(const Path& manifest, const CorpusOptions& options, ScanDepth depth, int threads,
                const std::function<void(std::span<const ScannedRow>, double share_read)>& use);

}  // namespace voxfit
