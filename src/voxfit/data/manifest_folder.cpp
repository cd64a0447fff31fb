#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/audio_paths.h"
#include "voxfit/data/keyed_list.h"

namespace voxfit {
namespace {

std::string stem_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

// The audio files in and below a folder, in the order of their names' bytes. It holds one folder's names at a
// time.
class FolderReader final : public ManifestReader {
 public:
  FolderReader(const Path& root, CorpusOptions options)
      : root_(root), absolute_root_(canonical(root)), options_(std::move(options)) {}

  std::optional<ManifestRow> next() override {
    while (audio_.empty() && faults_.empty()) {
      if (!transcripts_.empty()) {
        list_unmatched_transcripts();
      } else if (folders_.empty()) {
        return {};
      } else {
        enter_next_folder();
      }
    }
    if (!audio_.empty()) return next_file();
    ManifestRow fault = std::move(faults_.front());
    faults_.pop_front();
    return fault;
  }

  double share_read() const override { return share_read_; }
  bool found_text() const { return found_text_; }

 private:
  // Progress is reckoned as if a folder's files and folders were all equally large.
  struct Folder {
    Path path;  // relative to the root
    double share;
    bool operator<(const Folder& other) const { return path < other.path; }
  };

  void list_unmatched_transcripts() {
    for (auto& [id, line] : std::exchange(transcripts_, {})) {
      if (options_.needs != CorpusOptions::Needs::kText) return;
      faults_.push_back(line.refuse(kUnmatchedId, "no audio file beside it is named ", excerpt(id),
                                    ". Add the file, or remove this line."));
    }
  }

  void enter_next_folder() {
    const double share = folders_.back().share;
    folder_ = std::move(folders_.back().path);
    folders_.pop_back();
    text_files_.clear();
    std::error_code error;
    const Path real = canonical(root_ / folder_, error);
    // A link back to a folder above would never end.
    for (Path above = folder_; !above.empty();) {
      above = above.parent_path();
      if (!error && equivalent(root_ / above, real, error)) return;
    }
    const auto first_new = std::ssize(folders_);
    for (std::filesystem::directory_iterator entry(root_ / folder_, error), end; !error && entry != end;
         entry.increment(error)) {
      std::string name = entry->path().filename();
      std::error_code broken_link;
      if (name.starts_with('.') || name == "__MACOSX") continue;
      if (entry->is_directory(broken_link)) {
        folders_.push_back({folder_ / name, 0});
      } else if (has_audio_extension(name)) {
        audio_.push_back(std::move(name));
      } else if (name.ends_with(".txt") || name.ends_with(".lab")) {
        text_files_.insert(std::move(name));
      }
    }
    if (error) throw InputError((root_ / folder_).string(), ": cannot list it: ", error.message(), ".");
    const auto added = std::span(folders_).subspan(first_new);
    std::sort(added.rbegin(), added.rend());
    file_share_ = share / static_cast<double>(std::max<size_t>(added.size() + audio_.size(), 1));
    for (Folder& folder : added) folder.share = file_share_;
    std::ranges::sort(audio_, std::greater());
    for (const std::string& name : text_files_) {
      if (name.ends_with(".trans.txt")) read_transcripts(root_ / folder_ / name);
    }
  }

  // LibriSpeech's, where an id is "speaker-chapter-number".
  void read_transcripts(const Path& path) {
    LineReader lines(path, options_.encoding);
    while (const auto line = lines.next_filled()) {
      const KeyedLine keyed(*line);
      if (keyed.id.empty()) continue;
      const ManifestRow row{.file = path, .line = keyed.number, .id = keyed.id, .text = keyed.value};
      const auto [earlier, is_new] = transcripts_.emplace(keyed.id, row);
      if (!is_new && options_.needs == CorpusOptions::Needs::kText) {
        earlier->second.refuse(kRepeatedId, "the id ", excerpt(keyed.id), " is also on line ", keyed.number,
                               ", so neither can be used. Keep one of them.");
      }
    }
  }

  ManifestRow next_file() {
    const std::string name = std::move(audio_.back());
    audio_.pop_back();
    share_read_ += file_share_;
    const std::string stem = stem_of(name);
    ManifestRow row{root_ / folder_ / name};
    bool has_text = false;
    if (auto listed = transcripts_.extract(is_utf8(stem) ? compose(stem) : stem)) {
      row = std::move(listed.mapped());
      row.speaker = row.id.substr(0, row.id.find('-'));
      has_text = true;
    } else {
      row.id = folder_ / name;
      if (!folder_.empty()) row.speaker = *folder_.begin();
      has_text = read_text_file(stem, row);
    }
    found_text_ |= has_text;
    row.folder = absolute_root_;
    row.path = folder_ / name;
    if (!is_utf8(row.path)) {
      row.refuse(kMalformedRow, excerpt(row.path), ": the path is not UTF-8. Rename the file.");
    } else if (!has_text && options_.needs == CorpusOptions::Needs::kText) {
      row.refuse(kUnmatchedId, row.path, ": has no transcript. Put its text in ", stem,
                 ".txt beside it, or remove it.");
    } else if (row.speaker.empty() && options_.needs == CorpusOptions::Needs::kSpeaker) {
      row.refuse("no speaker", row.path,
                 ": is in no speaker's folder. Move it into a folder named after its speaker.");
    }
    return row;
  }

  bool read_text_file(const std::string& stem, ManifestRow& row) const {
    for (const char* extension : {".txt", ".lab"}) {
      if (!text_files_.contains(stem + extension)) continue;
      try {
        LineReader lines(root_ / folder_ / (stem + extension), options_.encoding);
        while (const auto line = lines.next_filled()) {
          row.text += line->text + ' ';
          if (std::ssize(row.text) > LineReader::kLongestLine) {
            throw InputError(lines.where(line->number), "the transcript is longer than the limit of ",
                             format_bytes(LineReader::kLongestLine), ". Check that this is the right file.");
          }
        }
      } catch (const InputError&) {
        // Where no text is needed, a file of that name may be anything.
        if (options_.needs == CorpusOptions::Needs::kText) throw;
        row.text.clear();
      }
      return true;
    }
    return false;
  }

  Path root_;
  std::string absolute_root_;
  CorpusOptions options_;
  std::vector<Folder> folders_{Folder{{}, 1}};  // still to enter, the next one last
  double share_read_ = 0;
  bool found_text_ = false;

  // Of the folder that is being read.
  Path folder_;
  double file_share_ = 0;
  std::vector<std::string> audio_;  // the next one last
  std::set<std::string> text_files_;
  std::map<std::string, ManifestRow> transcripts_;
  std::deque<ManifestRow> faults_;
};

}  // namespace

std::unique_ptr<ManifestReader> read_folder(const Path& folder, const CorpusOptions& options) {
  FolderReader first_look(folder, options);
  if (!first_look.next())
    throw InputError(folder.string(), ": holds no audio files, wav.scp or metadata.csv. Check the path.");
  while (options.needs == CorpusOptions::Needs::kText && !first_look.found_text()) {
    if (first_look.next()) continue;
    throw InputError(folder.string(), ": holds audio, but no transcripts. Name a manifest, or a folder with ",
                     "wav.scp and text, with metadata.csv, or with a .txt file beside each audio file.");
  }
  return std::make_unique<FolderReader>(folder, options);
}

}  // namespace voxfit
