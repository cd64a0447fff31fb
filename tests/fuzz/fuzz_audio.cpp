// Gives any bytes to the audio reader. It may refuse them, but only with an InputError, and a span that it
// reads must have the length that was asked for.

#include <cstdint>
#include <fstream>

#include "../cpp/support/scratch_folder.h"
#include "voxfit/audio/clip.h"
#include "voxfit/audio/clip_header.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace voxfit;
  static const ScratchFolder folder;
  const Path path = folder / (size % 16 == 0 ? "clip.pcm" : "clip");
  std::ofstream(path, std::ios::binary) << std::string_view(reinterpret_cast<const char*>(data), size);
  // These two meet even the files that the decoder would stop.
  why_undecodable(InputFile(path));
  why_incomplete(InputFile(path), 1);
  try {
    const Clip clip = measure_file(path);
    const int64_t first = clip.length.samples / 2;
    int64_t count = 0;
    read_clip(clip, first, clip.length.samples - first,
              [&](std::span<const float> block) { count += std::ssize(block); });
    require(first + count == clip.length.samples, "A span of the wrong length");
  } catch (const InputError& error) {
    require(*error.what() != '\0', "A refusal without a message");
  }
  return 0;
}
