#include "voxfit/audio/clip.h"

#include <algorithm>

#include "voxfit/audio/clip_header.h"
#include "voxfit/audio/clip_reader.h"
#include "voxfit/base/error.h"

namespace voxfit {
namespace {

constexpr int64_t kMostHours = 24;

void check_limit(const ClipReader& reader, int64_t samples) {
  if (samples > kMostHours * 3600 * reader.rate()) {
    throw AudioError("audio over the limit", reader.file().path(), "is longer than the limit of ", kMostHours,
                     " hours. Cut it into shorter clips.");
  }
}

// Where the samples end, given where the reader stands.
int64_t read_to_the_end(ClipReader& reader, int64_t at) {
  for (auto block = reader.next_block(); !block.empty(); block = reader.next_block())
    check_limit(reader, at += std::ssize(block));
  return at;
}

bool ends_at(ClipReader& reader, int64_t samples) {
  const auto place = reader.skip_toward(samples - 1);
  return place && read_to_the_end(reader, *place) == samples;
}

}  // namespace

void read_clip(const Clip& clip, int64_t first, int64_t count,
               const std::function<void(std::span<const float>)>& use) {
  ClipReader reader(clip.path, clip.channel, clip.length.rate);
  first += clip.offset;
  const int64_t end = first + count;
  if (clip.mark != 0 ? clip.mark != reader.mark() : clip.length.rate != reader.rate())
    throw InputError(clip.path.string(),
                     ": has changed since it was measured. Run again, to measure it anew.");
  // Without a mark, only reading on shows that a file has grown.
  const bool to_the_end = clip.mark == 0 && end == clip.length.samples;
  const auto place = reader.skip_toward(first);
  int64_t at = place.value_or(0);
  while (place && (at < end || to_the_end)) {
    const auto block = reader.next_block();
    if (block.empty()) break;
    const int64_t from = std::clamp<int64_t>(first - at, 0, std::ssize(block));
    const int64_t to = std::clamp<int64_t>(end - at, 0, std::ssize(block));
    if (from < to) use(block.subspan(from, to - from));
    at += std::ssize(block);
  }
  if (at < end || (to_the_end && at > end)) {
    throw InputError(clip.path.string(), ": gave ", at, " samples, but was measured as ",
                     clip.offset + clip.length.samples, ". It is damaged or has changed; replace it and run ",
                     "again. data.decode_all=true finds such files beforehand.");
  }
}

Measurement measure_file(const Path& path, const MeasureOptions& options) {
  std::optional<ClipReader> reader(std::in_place, path, options.channel, options.pcm_rate);
  const auto promised = reader->promised_samples();
  std::optional<int64_t> samples = reader->likely_samples();
  check_limit(*reader, samples.value_or(reader->stated_samples()));
  if (!samples || options.decode_all || reader->holds_floats()) {
    samples = read_to_the_end(*reader, 0);
  } else if (!ends_at(*reader, *samples)) {
    samples = read_to_the_end(reader.emplace(path, options.channel, options.pcm_rate), 0);
  }
  if (samples < promised) {
    throw AudioError("truncated audio", path, "is cut short or damaged: it gives ", *samples, " of the ",
                     *promised, " samples that its header states. Copy or convert it again.");
  }
  if (samples == 0) throw AudioError("empty audio", path, "has a header but no samples. Replace the file.");
  const bool certain = promised || is_headerless(reader->file());
  return {{path, {promised.value_or(*samples), reader->rate()}, 0, options.channel, reader->mark()},
          certain ? "" : why_incomplete(reader->file(), *samples)};
}

}  // namespace voxfit
