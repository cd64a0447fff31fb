#include "voxfit/audio/clip.h"

#include "voxfit/audio/clip_reader.h"
#include "voxfit/base/error.h"

namespace voxfit {
namespace {

constexpr int64_t kMostHours = 24;

void check_limit(const Path& path, ClipLength length) {
  if (length.seconds() > kMostHours * 3600) {
    throw AudioError("audio over the limit", path, "is longer than the limit of ", kMostHours,
                     " hours. Cut it into shorter clips.");
  }
}

}  // namespace

void read_clip(const Clip& clip, int64_t first, int64_t count,
               const std::function<void(std::span<const float>)>& use) {
  ClipReader reader(clip.path, clip.channel, clip.length.rate);
  if (clip.mark != 0 && clip.mark != reader.mark()) {
    throw InputError(clip.path.string(),
                     ": has changed since it was measured. Run again, to measure it anew.");
  }
  first += clip.offset;
  const int64_t end = first + count;
  // Without a mark, only reading on shows that a file has grown.
  const bool to_the_end = clip.mark == 0 && end == clip.length.samples;
  int64_t at = first > 0 && reader.can_skip() && reader.skip_to(first) ? first : 0;
  while (at < end || to_the_end) {
    const auto block = reader.next_block();
    if (block.empty()) break;
    const int64_t from = std::clamp<int64_t>(first - at, 0, std::ssize(block));
    const int64_t to = std::clamp<int64_t>(end - at, 0, std::ssize(block));
    if (from < to) use(block.subspan(from, to - from));
    at += std::ssize(block);
  }
  if (at < end || (to_the_end && at > end) || reader.rate() != clip.length.rate) {
    throw InputError(clip.path.string(), ": gave ", at, " samples at ", reader.rate(),
                     " Hz, but was measured as ", clip.offset + clip.length.samples, " at ", clip.length.rate,
                     " Hz. It is damaged or has changed; replace it and run again.");
  }
}

Clip measure_file(const Path& path, int32_t channel, int32_t pcm_rate) {
  ClipReader reader(path, channel, pcm_rate);
  const auto promised = reader.promised_samples();
  ClipLength length{promised.value_or(0), reader.rate()};
  check_limit(path, length);
  if (promised && reader.can_skip() && !reader.holds_floats()) {
    if (!reader.skip_to(length.samples - 1) || reader.next_block().empty()) length.samples = 0;
  } else {
    length.samples = 0;
    for (auto block = reader.next_block(); !block.empty(); block = reader.next_block()) {
      length.samples += std::ssize(block);
      check_limit(path, length);
    }
  }
  if (promised && length.samples < *promised) {
    throw AudioError("truncated audio", path, "is cut short: it ends before the ", *promised,
                     " samples that its header states. Copy or convert it again.");
  }
  if (length.samples == 0)
    throw AudioError("empty audio", path, "has a header but no samples. Replace the file.");
  return {path, length, 0, channel, reader.mark()};
}

}  // namespace voxfit
