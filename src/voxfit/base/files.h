#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace voxfit {

using Path = std::filesystem::path;

// Writes a file whole or not at all: bytes go to a neighbour, which commit() syncs and renames into place.
// Without commit(), the neighbour is removed. A failure, such as a full disk, throws an Error with the path.
class AtomicFile {
 public:
  explicit AtomicFile(Path path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  void commit();

  // Removes the neighbours that killed writers left in `folder`, which no other process may be writing.
  static void remove_leftovers(const Path& folder);

 private:
  Path path_;
  Path temporary_;
  int descriptor_ = -1;
};

void write_file(const Path& path, std::string_view bytes);  // through AtomicFile
std::string read_file(const Path& path);                    // InputError with the path and the cause

// $VOXFIT_CACHE, else $XDG_CACHE_HOME/voxfit, else ~/.cache/voxfit; created if need be.
Path cache_folder();

}  // namespace voxfit
