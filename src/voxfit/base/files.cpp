#include "voxfit/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>
#include <utility>

#include "voxfit/base/error.h"

namespace voxfit {
namespace {

constexpr std::string_view kTemporaryExtension = ".voxfit-partial";

[[noreturn]] void fail_to_read(const Path& path, int code) {
  if (code == ENOENT) throw InputError(path.string(), ": no such file. Check the path.");
  const std::string message =
      concat(path.string(), ": cannot read it: ", std::generic_category().message(code), ".");
  // Trouble with the machine must not be held against the file.
  if (code == EMFILE || code == ENFILE || code == ENOMEM) throw Error(message);
  throw InputError(message);
}

[[noreturn]] void fail_to_write(const Path& path, int code) {
  throw Error(path.string(), ": cannot write it: ", std::generic_category().message(code),
              ". Check that the folder exists, is writable and has room.");
}

Path environment_path(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

InputFile::InputFile(Path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_to_read(path_, errno);
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    throw InputError(path_.string(), ": is ", S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device",
                     ", but a regular file is needed.");
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { ::close(descriptor_); }

std::string InputFile::read(int64_t offset, int64_t count) const {
  std::string bytes(count, '\0');
  int64_t filled = 0;
  while (filled < count) {
    const ssize_t got = ::pread(descriptor_, bytes.data() + filled, count - filled, offset + filled);
    if (got == 0) break;
    if (got < 0 && errno != EINTR) fail_to_read(path_, errno);
    if (got > 0) filled += got;
  }
  bytes.resize(filled);
  return bytes;
}

AtomicFile::AtomicFile(Path path) : path_(std::move(path)) {
  // Process ids alone collide between containers and hosts that share a folder.
  temporary_ = concat(path_.string(), ".", ::getpid(), "-", std::random_device{}(), kTemporaryExtension);
  descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_to_write(path_, errno);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ < 0) return;
  ::close(descriptor_);
  ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to_write(path_, errno);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void AtomicFile::commit() {
  if (::fsync(descriptor_) != 0 || ::rename(temporary_.c_str(), path_.c_str()) != 0)
    fail_to_write(path_, errno);
  ::close(std::exchange(descriptor_, -1));
  sync_to_disk(absolute(path_).parent_path());
}

void sync_to_disk(const Path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

void AtomicFile::remove_leftovers(const Path& folder) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == kTemporaryExtension) std::filesystem::remove(entry.path(), ignored);
  }
}

void write_file(const Path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

std::string read_file(const Path& path) {
  const InputFile file(path);
  // The kernel's own files state a size of zero, so only a short read marks the end.
  for (int64_t room = file.size() + 4096;; room *= 2) {
    std::string bytes = file.read(0, room);
    if (std::cmp_less(bytes.size(), room)) return bytes;
  }
}

Path cache_folder() {
  Path folder = environment_path("VOXFIT_CACHE");
  if (folder.empty()) {
    const Path shared = environment_path("XDG_CACHE_HOME");
    const Path home = environment_path("HOME");
    if (shared.empty() && home.empty())
      throw InputError("HOME is not set. Set VOXFIT_CACHE to a writable folder.");
    folder = (shared.empty() ? home / ".cache" : shared) / "voxfit";
  }
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error && ::access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) {
    throw InputError(folder.string(), ": cannot keep the cache there: ", error.message(),
                     ". Set VOXFIT_CACHE to a writable folder.");
  }
  return absolute(folder);
}

}  // namespace voxfit
