#include "voxfit/data/manifest.h"

#include <algorithm>
#include <utility>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/audio_paths.h"
#include "voxfit/data/json_input.h"
#include "voxfit/data/line_reader.h"

namespace voxfit {
namespace {

// A list of audio files, one a line.
class PathListReader final : public ManifestReader {
 public:
  PathListReader(const Path& path, const std::string& encoding, const std::string& base)
      : path_(path), lines_(path, encoding), base_(path, base) {}

  std::optional<ManifestRow> next() override {
    const auto line = lines_.next_filled();
    if (!line) return {};
    ManifestRow row{.file = path_, .line = line->number, .path = std::string(trim(line->text))};
    base_.place(row, PathBase::Rule::kWorkingFolder);
    return row;
  }

  double share_read() const override { return lines_.share_read(); }

 private:
  std::string path_;
  LineReader lines_;
  PathBase base_;
};

// FunASR's list of JSON Lines files.
class ListOfListsReader final : public ManifestReader {
 public:
  ListOfListsReader(const Path& path, const CorpusOptions& options)
      : lists_(path, options.encoding, ""), options_(options) {
    for (LineReader lines(path, options.encoding); lines.next_filled();) ++listed_;
  }

  std::optional<ManifestRow> next() override {
    while (true) {
      if (auto row = current_ ? current_->next() : std::nullopt) return row;
      auto list = lists_.next();
      if (!list || !list->fault.empty()) return list;
      if (!locate_file(list->folder, list->path))
        return list->refuse("missing list", list->path, ": no such file. Check the path.");
      ++opened_;
      current_ = read_json_lines(Path(list->folder) / list->path, options_);
    }
  }

  double share_read() const override {
    return (static_cast<double>(opened_) - 1 + (current_ ? current_->share_read() : 1)) /
           static_cast<double>(std::max<int64_t>(listed_, 1));
  }

 private:
  PathListReader lists_;
  CorpusOptions options_;
  std::unique_ptr<ManifestReader> current_;
  int64_t listed_ = 0, opened_ = 0;
};

bool names_json_lines(std::string_view line) {
  std::string name = lower_case(line);
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  return name.ends_with(".jsonl") || name.ends_with(".json");
}

// "my clips/a.wav" reads like an id and a path, unless that file exists.
bool is_lone_path(const Path& list, const CorpusOptions& options, std::string_view line) {
  if (split_first_word(line).second.empty()) return line.find_first_of(",;|") == std::string_view::npos;
  auto row = PathListReader(list, options.encoding, options.audio_folder).next();
  return row && locate_file(row->folder, row->path);
}

std::unique_ptr<ManifestReader> open_folder(const Path& folder, const CorpusOptions& options) {
  for (const char* name : {"wav.scp", "metadata.csv", "metadata.jsonl"}) {
    if (is_regular_file(folder / name)) return open_manifest(folder / name, options);
  }
  return read_folder(folder, options);
}

}  // namespace

std::unique_ptr<ManifestReader> open_manifest(const Path& path, const CorpusOptions& options) {
  if (std::error_code unknown; is_directory(path, unknown)) return open_folder(path, options);
  const auto first = LineReader(path, options.encoding, kLongestJsonLine).next_filled();
  if (!first) throw InputError(path.string(), ": is empty, but must list audio files.");
  const std::string_view line = trim(first->text);
  if (line.starts_with('{')) return read_json_lines(path, options);
  if (path.filename().string().ends_with("wav.scp")) return read_kaldi(path, options);
  if (auto table = read_table(path, options)) return table;
  if (names_json_lines(line)) return std::make_unique<ListOfListsReader>(path, options);
  if (has_audio_extension(line) && is_lone_path(path, options, line)) {
    if (options.needs == CorpusOptions::Needs::kAudio)
      return std::make_unique<PathListReader>(path, options.encoding, options.audio_folder);
  } else if ((has_audio_extension(line) || line.ends_with('|')) && !split_first_word(line).second.empty()) {
    return read_kaldi(path, options);
  }
  if (line.starts_with('['))
    throw InputError(
        path.string(),
        ": is a JSON array, but one object on each line is needed. Convert it: jq -c '.[]' FILE");
  const char* second = options.needs == CorpusOptions::Needs::kText      ? " and \"text\""
                       : options.needs == CorpusOptions::Needs::kSpeaker ? " and \"speaker\""
                                                                         : "";
  throw InputError(path.string(), ":", first->number, ": found no \"path\" column in ", excerpt(line),
                   ". A manifest has a header that names \"path\"", second,
                   ", or a JSON object on each line. For Kaldi's lists, name their folder.");
}

}  // namespace voxfit
