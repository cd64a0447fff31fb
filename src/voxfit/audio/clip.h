#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "voxfit/base/files.h"

namespace voxfit {

// The length of a recording, at its own rate.
struct ClipLength {
  int64_t samples = 0;  // per channel
  int32_t rate = 0;

  double seconds() const { return static_cast<double>(samples) / rate; }
};

// Audio that was measured.
struct Clip {
  Path path;
  ClipLength length;
};

// Hands samples [first, first + count) of the clip to `use` in blocks: one channel, with full scale at 1.
// Throws an InputError if the file no longer has them, or if they are not finite.
void read_clip(const Clip& clip, int64_t first, int64_t count,
               const std::function<void(std::span<const float>)>& use);

// The length that reading the file will really give. Throws an InputError with the path and the cause if it
// is missing, unreadable, not audio, empty, or a WAV or FLAC file that is cut short. A file that states no
// exact length is decoded to its end.
ClipLength measure_clip(const Path& path);

}  // namespace voxfit
