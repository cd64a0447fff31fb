#include "voxfit/data/audio_paths.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"

namespace voxfit {
namespace {

// The time of the last status change also catches repaired permissions and copies that keep their dates.
std::optional<Key> file_stamp(const std::string& folder, const std::string& path) {
  struct stat status{};
  if (::stat((path.starts_with('/') ? path : folder + '/' + path).c_str(), &status) != 0) return {};
  return Key{}
      .at(status.st_size)
      .at(status.st_mtim.tv_sec)
      .at(status.st_mtim.tv_nsec)
      .at(status.st_ctim.tv_sec)
      .at(status.st_ctim.tv_nsec);
}

// As a shell or Windows would understand it.
std::string as_typed(std::string path) {
  std::ranges::replace(path, '\\', '/');
  const char* home = std::getenv("HOME");
  return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

std::optional<Path> file_in(const Path& folder, std::string path) {
  if (!locate_file(folder, path)) return {};
  return folder / path;
}

}  // namespace

bool has_audio_extension(std::string_view path) {
  constexpr auto kExtensions = std::to_array<std::string_view>(
      {"wav",  "flac", "mp3", "ogg", "oga", "opus", "sph", "wv1", "wv2", "nist", "pcm",  "raw", "aif",
       "aiff", "aifc", "au",  "caf", "w64", "rf64", "m4a", "mp4", "aac", "wma",  "webm", "amr"});
  const size_t dot = path.rfind('.');
  return dot != std::string_view::npos &&
         std::ranges::count(kExtensions, lower_case(path.substr(dot + 1))) > 0;
}

Path folder_of(const Path& file) { return weakly_canonical(absolute(file).parent_path()); }

std::optional<Key> locate_file(const std::string& folder, std::string& path) {
  if (const auto stamp = file_stamp(folder, path)) return stamp;
  if (!is_utf8(path)) return {};
  // A list and a file's name may hold the same letters in different Unicode forms, as after a stay on macOS.
  const std::string typed = as_typed(path);
  for (const std::string& spelling : {compose(path), decompose(path), typed}) {
    if (const auto stamp = spelling == path ? std::nullopt : file_stamp(folder, spelling)) {
      path = spelling;
      return stamp;
    }
  }
  return {};
}

PathBase::PathBase(const Path& list, const std::string& named_folder)
    : list_folder_(folder_of(list)),
      base_(named_folder.empty() ? list_folder_ : weakly_canonical(absolute(Path(named_folder)))),
      decided_(!named_folder.empty()) {}

void PathBase::place(ManifestRow& row, Rule rule) {
  if (!row.fault.empty()) return;
  if (row.path.empty() || row.path.size() > kLongestPath || row.path.find('\0') != std::string::npos) {
    row.refuse(kMalformedRow, "the path is ", excerpt(row.path), ", but must name an audio file.");
    return;
  }
  if (row.path.starts_with("http://") || row.path.starts_with("https://") || row.path.starts_with("s3://")) {
    row.refuse("missing audio", excerpt(row.path),
               " is an address, but a file is needed. Download it, and list its path.");
    return;
  }
  if (!decided_ && !as_typed(row.path).starts_with('/')) decide(row, rule);
  row.folder = base_;
  if (row.id.empty()) row.id = row.path;
}

void PathBase::decide(const ManifestRow& row, Rule rule) {
  std::vector<Path> folders{list_folder_};
  if (rule == Rule::kBesideList) {
    folders.push_back(list_folder_ / "clips");
  } else {
    const Path working = std::filesystem::current_path();
    const auto here = file_in(working, row.path);
    const auto beside = file_in(list_folder_, row.path);
    if (here && beside && !equivalent(*here, *beside)) {
      throw InputError(row.file, ":", row.line, ": ", excerpt(row.path), " could be ", here->string(), " or ",
                       beside->string(), ". Set data.audio_folder to the folder that is meant.");
    }
    folders.push_back(working);
    for (Path above = list_folder_; above.has_relative_path();)
      folders.push_back(above = above.parent_path());
  }
  const auto found = std::ranges::find_if(
      folders, [&](const Path& folder) { return file_in(folder, row.path).has_value(); });
  decided_ = found != folders.end();
  if (decided_) base_ = *found;
}

}  // namespace voxfit
