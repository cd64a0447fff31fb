#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "voxfit/base/files.h"
#include "voxfit/data/corpus_options.h"
#include "voxfit/data/fault.h"

namespace voxfit {

// A stretch of a recording, in seconds.
struct Segment {
  double start = 0;
  std::optional<double> end{};  // empty for the recording's own end
};

// One entry of a corpus, as it is written there.
struct ManifestRow {
  std::string file;
  int64_t line = 0;
  std::string folder{};  // what `path` is relative to: an absolute path
  std::string path{};
  std::string id{};
  std::string text{};
  std::string speaker{};
  std::optional<Segment> segment{};
  int32_t channel = kAllChannels;
  double speed = 1;  // at which the audio is played
  std::optional<double> declared_seconds{};
  bool has_unread_times = false;  // then `declared_seconds` lie between them
  std::string fault{};            // if not empty, why the row cannot be used
  std::string fault_kind{};

  template <class... Parts>
  ManifestRow& refuse(const char* kind, const Parts&... parts) {
    fault_kind = kind;
    fault = concat(parts...);
    return *this;
  }
};

inline constexpr size_t kLongestPath = 4096;

inline constexpr const char* kMalformedRow = "malformed row";
inline constexpr const char* kStraySegment = "segment outside its audio";
inline constexpr const char* kUnmatchedId = "unmatched id";
inline constexpr const char* kRepeatedId = "repeated id";

// Streams the rows of one format. Trouble with a row goes into its `fault`; trouble with a whole file
// throws an InputError.
class ManifestReader {
 public:
  virtual ~ManifestReader() = default;
  virtual std::optional<ManifestRow> next() = 0;
  virtual double share_read() const = 0;  // roughly, from 0 to 1
};

// Recognises the format of a file or a folder.
std::unique_ptr<ManifestReader> open_manifest(const Path& path, const CorpusOptions& options);

// The formats.
std::unique_ptr<ManifestReader> read_json_lines(const Path& path, const CorpusOptions& options);
std::unique_ptr<ManifestReader> read_kaldi(const Path& wav_scp, const CorpusOptions& options);
std::unique_ptr<ManifestReader> read_folder(const Path& folder, const CorpusOptions& options);
// Null if the file is no table.
std::unique_ptr<ManifestReader> read_table(const Path& path, const CorpusOptions& options);

}  // namespace voxfit
