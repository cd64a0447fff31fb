#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "voxfit/audio/clip_source.h"

struct mpg123_handle_struct;

namespace voxfit {

// Decodes MP3 with libmpg123 itself. Through libsndfile, decoding stops at the length that the first frame
// states or suggests, which loses much of a variable-rate file without a Xing tag, or of files joined end to
// end.
class Mp3Decoder {
 public:
  // Reads `source` from its start, and gives all of it at this rate and channel count.
  Mp3Decoder(ClipSource& source, int32_t rate, int channels);

  // Walks through the frames without decoding them.
  std::optional<int64_t> count_samples();

  bool skip_to(int64_t sample);

  // Interleaved. Returns the samples per channel, which is zero at the end.
  int64_t read(float* to, int64_t samples);

 private:
  std::unique_ptr<mpg123_handle_struct, void (*)(mpg123_handle_struct*)> handle_;
  int channels_;
};

}  // namespace voxfit
