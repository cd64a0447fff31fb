#include "voxfit/audio/clip.h"

#include "voxfit/audio/clip_reader.h"
#include "voxfit/base/error.h"

namespace voxfit {
namespace {

constexpr int64_t kMostHours = 24;

void check_limit(const Path& path, ClipLength length) {
  if (length.seconds() > kMostHours * 3600) {
    throw InputError(path.string(), ": is longer than the limit of ", kMostHours,
                     " hours. Cut it into shorter clips.");
  }
}

}  // namespace

void read_clip(const Clip& clip, int64_t first, int64_t count,
               const std::function<void(std::span<const float>)>& use) {
  ClipReader reader(clip.path);
  const int64_t end = first + count;
  const bool to_the_end = end == clip.length.samples;
  int64_t at = first > 0 && reader.can_skip() && reader.skip_to(first) ? first : 0;
  while (at < end || to_the_end) {
    const auto block = reader.next_block();
    if (block.empty()) break;
    const int64_t from = std::clamp<int64_t>(first - at, 0, std::ssize(block));
    const int64_t to = std::clamp<int64_t>(end - at, 0, std::ssize(block));
    if (from < to) use(block.subspan(from, to - from));
    at += std::ssize(block);
  }
  if (at < end || at > clip.length.samples || reader.rate() != clip.length.rate) {
    throw InputError(clip.path.string(), ": gave ", at, " samples at ", reader.rate(),
                     " Hz, but was measured as ", clip.length.samples, " at ", clip.length.rate,
                     " Hz. It is damaged or has changed; replace it and run again.");
  }
}

ClipLength measure_clip(const Path& path) {
  ClipReader reader(path);
  const auto promised = reader.promised_samples();
  ClipLength length{promised.value_or(0), reader.rate()};
  check_limit(path, length);
  if (promised && reader.can_skip()) {
    if (!reader.skip_to(length.samples - 1) || reader.next_block().empty()) length.samples = 0;
  } else {
    length.samples = 0;
    for (auto block = reader.next_block(); !block.empty(); block = reader.next_block()) {
      length.samples += std::ssize(block);
      check_limit(path, length);
    }
  }
  if (promised && length.samples < *promised) {
    throw InputError(path.string(), ": is cut short: it ends before the ", *promised,
                     " samples that its header states. Copy or convert it again.");
  }
  if (length.samples == 0)
    throw InputError(path.string(), ": has a header but no samples. Replace the file.");
  return length;
}

}  // namespace voxfit
