#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "voxfit/base/error.h"
#include "voxfit/base/files.h"

namespace voxfit {

inline constexpr int32_t kLowestRate = 1000;
inline constexpr int32_t kHighestRate = 768000;

// Files named .pcm or .raw have no header: they hold one channel of little-endian 16-bit samples.
inline constexpr int32_t kUsualPcmRate = 16000;

inline constexpr int32_t kAllChannels = -1;

// An audio file that cannot be used.
class AudioError : public InputError {
 public:
  template <class... Parts>
  AudioError(const char* kind, const Path& path, const Parts&... parts)
      : InputError(path.string(), ": ", parts...), kind(kind) {}

  const char* kind;  // as in a Fault
};

// The length of a recording, at its own rate.
struct ClipLength {
  int64_t samples = 0;  // per channel
  int32_t rate = 0;

  double seconds() const { return static_cast<double>(samples) / rate; }
};

// Audio that was measured: a whole file, or a segment of one.
struct Clip {
  Path path;
  ClipLength length;
  int64_t offset = 0;              // the samples in the file before the clip
  int32_t channel = kAllChannels;  // from 0; all are averaged
  uint64_t mark = 0;               // a digest of the file's size and some of its bytes; 0 if unknown
};

// Hands samples [first, first + count) of the clip to `use` in blocks: one channel, with full scale at 1.
// Throws an InputError if the file has changed or no longer has them, or if they are not finite.
void read_clip(const Clip& clip, int64_t first, int64_t count,
               const std::function<void(std::span<const float>)>& use);

struct MeasureOptions {
  int32_t channel = kAllChannels;
  int32_t pcm_rate = kUsualPcmRate;
  bool decode_all = false;  // also where the last sample vouches for the length
};

struct Measurement : Clip {
  std::string doubt{};  // if not empty, why this may not be the whole recording
};

// The whole file, with the length that reading it will really give. Throws an InputError with the path and
// the cause if it is missing, unreadable, not audio, empty, or a WAV or FLAC file that is cut short.
Measurement measure_file(const Path& path, const MeasureOptions& options = {});
inline ClipLength measure_clip(const Path& path) { return measure_file(path).length; }

}  // namespace voxfit
