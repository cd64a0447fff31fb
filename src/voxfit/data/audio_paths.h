#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "voxfit/base/random.h"
#include "voxfit/data/manifest.h"

namespace voxfit {

// Also true of formats that cannot be decoded, so that such files become faults and are not passed over.
bool has_audio_extension(std::string_view path);

// The absolute path of the folder that holds `file`.
Path folder_of(const Path& file);

// Finds a listed file, and respells `path` as it is on disk. The result changes whenever the file does; it is
// empty if there is no such file.
std::optional<Key> locate_file(const std::string& folder, std::string& path);

// Decides what the relative paths in one list start from. The first path that names a file decides for all,
// so that a list never mixes the files of two folders.
class PathBase {
 public:
  enum class Rule : uint8_t {
    kBesideList,     // the list's folder, or `clips` in it, as in Common Voice
    kWorkingFolder,  // the working folder or the list's; failing these, a folder above the list
  };

  PathBase(const Path& list, const std::string& named_folder);

  // Sets the row's folder, and its id if it has none. Throws an InputError if the path could mean two files.
  void place(ManifestRow& row, Rule rule);

 private:
  void decide(const ManifestRow& row, Rule rule);

  Path list_folder_;
  std::string base_;
  bool decided_ = false;
};

}  // namespace voxfit
