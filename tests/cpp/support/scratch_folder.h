#pragma once

#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "voxfit/base/error.h"
#include "voxfit/base/files.h"

namespace voxfit {

// A fresh temporary folder, removed with the object. While it lives, VOXFIT_CACHE points into it.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "voxfit-test-XXXXXX";
    require(::mkdtemp(pattern.data()) != nullptr, "Cannot create ", pattern);
    path_ = std::filesystem::canonical(pattern);
    if (const char* cache = std::getenv(kCacheVariable)) earlier_cache_ = cache;
    ::setenv(kCacheVariable, (path_ / "cache").c_str(), 1);
  }

  ~ScratchFolder() {
    if (earlier_cache_) {
      ::setenv(kCacheVariable, earlier_cache_->c_str(), 1);
    } else {
      ::unsetenv(kCacheVariable);
    }
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const Path& path() const { return path_; }
  Path operator/(const Path& name) const { return path_ / name; }

  // Creates the folders in `name` too.
  Path write(const Path& name, std::string_view bytes) const {
    create_directories((path_ / name).parent_path());
    write_file(path_ / name, bytes);
    return path_ / name;
  }

 private:
  static constexpr const char* kCacheVariable = "VOXFIT_CACHE";
  Path path_;
  std::optional<std::string> earlier_cache_;
};

}  // namespace voxfit
