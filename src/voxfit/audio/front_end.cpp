#include "voxfit/audio/front_end.h"

#include <algorithm>
#include <vector>

#include "voxfit/audio/filter_bank.h"
#include "voxfit/audio/normalizer.h"
#include "voxfit/audio/resampler.h"
#include "voxfit/audio/spec_augment.h"
#include "voxfit/base/error.h"

namespace voxfit {
namespace {

// The children of an augmentation key; numbers rather than names, as frames() is a hot path.
enum Draw : uint8_t { kSpeed, kDither, kMasks };

}  // namespace

struct FrontEnd::State {
  explicit State(Settings& settings)
      : bank(settings),
        normalizer(settings),
        speeds(settings.numbers("augment.speeds", {1.0}, 0.5, 2)),
        masks(settings) {}

  double speed(std::optional<Key> augmentation) const {
    // Scaling the draw is quicker than the division in Key::below.
    return augmentation ? speeds[(augmentation->at(kSpeed).bits >> 32) * speeds.size() >> 32] : 1;
  }

  // Playing faster is resampling from a higher rate. This rounds down and the resampler to the nearest
  // sample, so it always delivers enough.
  int64_t frames(ClipLength length, double speed) const {
    return bank.frames(
        static_cast<int64_t>(static_cast<double>(length.samples * bank.rate()) / (length.rate * speed)));
  }

  FilterBank bank;
  Normalizer normalizer;
  std::vector<double> speeds;
  SpecAugment masks;
  double slowest = std::min(1.0, std::ranges::min(speeds));
  double fastest = std::max(1.0, std::ranges::max(speeds));
};

FrontEnd::FrontEnd(Settings& settings) : state_(std::make_unique<State>(settings)) {}
FrontEnd::~FrontEnd() = default;

int64_t FrontEnd::width() const { return state_->bank.bins(); }

int64_t FrontEnd::frames(ClipLength length, std::optional<Key> augmentation) const {
  return state_->frames(length, state_->speed(augmentation));
}

int64_t FrontEnd::fewest_frames(ClipLength length) const { return state_->frames(length, state_->fastest); }
int64_t FrontEnd::most_frames(ClipLength length) const { return state_->frames(length, state_->slowest); }

void FrontEnd::compute(const Clip& clip, std::optional<Key> augmentation, std::span<float> features) const {
  const ClipLength length = clip.length;
  require(std::ssize(features) == frames(length, augmentation) * width(), "FrontEnd::compute got room for ",
          features.size(), " values, for ", frames(length, augmentation), " frames of ", width());
  FilterBank::Stream stream(state_->bank,
                            augmentation ? std::optional(augmentation->at(kDither)) : std::nullopt, features);
  Resampler resampler(length.rate * state_->speed(augmentation), static_cast<double>(state_->bank.rate()),
                      [&](std::span<const float> samples) { stream.push(samples); });
  read_clip(clip, 0, length.samples, [&](std::span<const float> block) { resampler.push(block); });
  resampler.push({});
  require(stream.full(), "The resampler gave too few samples for ", clip.path);
  if (features.empty()) return;
  const float mean = state_->normalizer.apply(features, width());
  if (augmentation) state_->masks.apply(features, width(), augmentation->at(kMasks), mean);
}

}  // namespace voxfit
