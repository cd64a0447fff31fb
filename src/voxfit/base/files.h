#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace voxfit {

using Path = std::filesystem::path;

// A regular file, open for reading from any number of threads. Anything else, such as a folder or a named
// pipe, is refused without waiting: an InputError gives the path and the cause.
class InputFile {
 public:
  explicit InputFile(Path path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const { return size_; }  // when it was opened

  // Fewer than `count` bytes only at the end of the file.
  std::string read(int64_t offset, int64_t count) const;

 private:
  Path path_;
  int descriptor_ = -1;
  int64_t size_ = 0;
};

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

  // The neighbour, which holds all that was written so far.
  const Path& temporary() const { return temporary_; }

  // Removes the neighbours that killed writers left in `folder`, which no other process may be writing.
  static void remove_leftovers(const Path& folder);

 private:
  Path path_;
  Path temporary_;
  int descriptor_ = -1;
};

void write_file(const Path& path, std::string_view bytes);  // through AtomicFile
std::string read_file(const Path& path);                    // InputError with the path and the cause

// Makes a file's content, or a folder's list of names, survive a loss of power, on the file systems that can.
void sync_to_disk(const Path& path);

// $VOXFIT_CACHE, else $XDG_CACHE_HOME/voxfit, else ~/.cache/voxfit; created if need be.
Path cache_folder();

}  // namespace voxfit
