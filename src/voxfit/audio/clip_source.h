#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "voxfit/base/files.h"

namespace voxfit {

// A file with a position, for decoders to pull bytes from. They read a header a few bytes at a time, so small
// reads are buffered. Its methods are called from C, and so never throw.
class ClipSource {
 public:
  explicit ClipSource(const InputFile& file) : file_(file) {}

  int64_t size() const { return file_.size(); }
  int64_t position() const { return position_; }
  int64_t seek(int64_t offset, int whence) noexcept;  // as lseek
  int64_t read(void* to, int64_t count) noexcept;     // short at the end, or after an error

  // The file seems to end once this many more bytes have been read.
  void allow(int64_t bytes) { allowance_ = bytes; }
  bool exhausted() const { return allowance_ < 0; }

  static constexpr int64_t kAnyAmount = std::numeric_limits<int64_t>::max();

 private:
  static constexpr int64_t kBufferBytes = 8192;

  const InputFile& file_;
  int64_t position_ = 0;
  int64_t allowance_ = kAnyAmount;
  std::string buffer_ = std::string(kBufferBytes, '\0');
  int64_t buffer_start_ = 0, buffer_end_ = 0;  // as places in the file
};

}  // namespace voxfit
