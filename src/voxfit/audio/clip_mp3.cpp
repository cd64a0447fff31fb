#include "voxfit/audio/clip_mp3.h"

#include <mpg123.h>

#include <cstdio>

#include "voxfit/base/error.h"

namespace voxfit {

Mp3Decoder::Mp3Decoder(ClipSource& source, int32_t rate, int channels)
    : handle_(mpg123_new(nullptr, nullptr), &mpg123_delete), channels_(channels) {
  if (!handle_) throw Error("The MP3 decoder could not be started.");
  mpg123_handle* handle = handle_.get();
  mpg123_param(handle, MPG123_ADD_FLAGS, MPG123_QUIET | MPG123_GAPLESS | MPG123_SKIP_ID3V2, 0);
  mpg123_format_none(handle);
  mpg123_format(handle, rate, channels == 1 ? MPG123_MONO : MPG123_STEREO, MPG123_ENC_FLOAT_32);
  mpg123_replace_reader_handle(
      handle,
      [](void* from, void* to, size_t count) -> ssize_t {
        return static_cast<ClipSource*>(from)->read(to, static_cast<int64_t>(count));
      },
      [](void* from, off_t offset, int whence) -> off_t {
        return static_cast<ClipSource*>(from)->seek(offset, whence);
      },
      nullptr);
  source.seek(0, SEEK_SET);
  // After a failure here, there is simply nothing to read.
  mpg123_open_handle(handle, &source);
}

std::optional<int64_t> Mp3Decoder::count_samples() {
  if (mpg123_scan(handle_.get()) != MPG123_OK) return {};
  return mpg123_length(handle_.get());
}

bool Mp3Decoder::skip_to(int64_t sample) { return mpg123_seek(handle_.get(), sample, SEEK_SET) == sample; }

int64_t Mp3Decoder::read(float* to, int64_t samples) {
  const size_t stride = channels_ * sizeof(float);
  size_t bytes = 0;
  while (mpg123_read(handle_.get(), to, samples * stride, &bytes) == MPG123_NEW_FORMAT && bytes == 0) {
  }
  return static_cast<int64_t>(bytes / stride);
}

}  // namespace voxfit
