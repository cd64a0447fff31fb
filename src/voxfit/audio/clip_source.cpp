#include "voxfit/audio/clip_source.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace voxfit {

int64_t ClipSource::seek(int64_t offset, int whence) noexcept {
  int64_t target = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? position_ : size();
  if (__builtin_add_overflow(target, offset, &target) || target < 0) return -1;
  return position_ = target;
}

int64_t ClipSource::read(void* to, int64_t count) noexcept {
  count = std::min(count, size() - position_);
  if (count <= 0 || exhausted()) return 0;
  allowance_ -= count;
  if (exhausted()) return 0;
  int64_t done = 0;
  while (done < count) {
    if (position_ < buffer_start_ || position_ >= buffer_end_) {
      const ssize_t got =
          TEMP_FAILURE_RETRY(::pread(file_.descriptor(), buffer_.data(), kBufferBytes, position_));
      if (got <= 0) break;
      buffer_start_ = position_;
      buffer_end_ = position_ + got;
    }
    const auto copied = static_cast<int64_t>(buffer_.copy(static_cast<char*>(to) + done,
                                                          std::min(count - done, buffer_end_ - position_),
                                                          position_ - buffer_start_));
    done += copied;
    position_ += copied;
  }
  return done;
}

}  // namespace voxfit
