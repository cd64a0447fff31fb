#include "voxfit/data/corpus_review.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "voxfit/base/digest.h"
#include "voxfit/base/text.h"
#include "voxfit/base/units.h"

namespace voxfit {
namespace {

bool have_equal_bytes(const Path& first, const Path& second) {
  if (equivalent(first, second)) return true;
  const InputFile one(first);
  const InputFile other(second);
  for (int64_t at = 0; at < one.size(); at += 64 * kKiB) {
    if (one.read(at, 64 * kKiB) != other.read(at, 64 * kKiB)) return false;
  }
  return true;
}

// Which samples of its file a clip has.
struct Stretch {
  explicit Stretch(const Clip& clip)
      : begin(clip.offset), end(begin + clip.length.samples), channel(clip.channel) {}

  // Neighbouring segments often share a little at their ends.
  bool overlaps(const Stretch& other) const {
    const int64_t shared = std::min(end, other.end) - std::max(begin, other.begin);
    return 2 * shared > std::min(end - begin, other.end - other.begin) &&
           (channel == other.channel || channel == kAllChannels || other.channel == kAllChannels);
  }

  int64_t begin, end;
  int32_t channel;
};

}  // namespace

int64_t count_speakers(const Index& index) {
  std::unordered_set<uint64_t> seen;
  for (int64_t example = 0; example < index.size(); ++example) {
    if (const std::string speaker = index.speaker(example); !speaker.empty())
      seen.insert(digest({}, speaker).bits);
  }
  return std::ssize(seen);
}

void list_repeated_ids(const Index& index, const FaultSink& sink) {
  std::vector<std::pair<uint64_t, int64_t>> ids(index.size());
  for (int64_t example = 0; example < index.size(); ++example)
    ids[example] = {digest({}, index.id(example)).bits, example};
  std::ranges::sort(ids);
  std::vector<std::pair<int64_t, int64_t>> repeats;  // an example, and the one before it with its id
  for (size_t at = 1; at < ids.size(); ++at) {
    if (ids[at].first == ids[at - 1].first) repeats.emplace_back(ids[at].second, ids[at - 1].second);
  }
  std::ranges::sort(repeats);
  for (const auto& [example, earlier] : repeats) {
    const Clip clip = index.clip(example);
    const Clip other = index.clip(earlier);
    if (clip.path == other.path && !Stretch(clip).overlaps(Stretch(other))) continue;
    sink(index.fault(
        example, concat(excerpt(index.id(example)), " is also at ", index.where(earlier), ". Both are used."),
        "repeated id"));
  }
}

void list_shared_audio(const Index& training, const Index& validation, const FaultSink& sink) {
  using Held = std::pair<int64_t, Stretch>;
  std::unordered_map<uint64_t, std::vector<Held>> by_mark;
  for (int64_t example = 0; example < validation.size(); ++example) {
    const Clip clip = validation.clip(example);
    by_mark[clip.mark].emplace_back(example, Stretch(clip));
  }
  std::vector<std::pair<int64_t, int64_t>> shared;  // an example of validation, and one of training
  for (int64_t example = 0; example < training.size(); ++example) {
    const Clip clip = training.clip(example);
    const auto alike = by_mark.find(clip.mark);
    if (alike == by_mark.end()) continue;
    // Each is compared once, so that many files with one mark cannot make the work quadratic.
    std::erase_if(alike->second, [&](const Held& held) {
      if (!held.second.overlaps(Stretch(clip))) return false;
      if (have_equal_bytes(clip.path, validation.audio_path(held.first)))
        shared.emplace_back(held.first, example);
      return true;
    });
  }
  std::ranges::sort(shared);
  for (const auto& [example, trained_on] : shared) {
    sink(validation.fault(
        example,
        concat(validation.audio_path(example).string(), " is also trained on, at ",
               training.where(trained_on), ", so its score will be too good. Keep it in one list."),
        "same audio in training and validation"));
  }
}

}  // namespace voxfit
