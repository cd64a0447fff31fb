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
