#include "voxfit/audio/front_end.h"

#include <algorithm>
#include <cmath>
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
        stride(settings.integer("features.stride", 1, 1, 32)),
        stack(settings.integer("features.stack", stride, stride, 64)),
        speeds(settings.numbers("augment.speeds", {1.0}, 0.5, 2)),
        masks(settings) {}

  // Scaling the draw is quicker than the division in Key::below.
  size_t speed_index(Key augmentation) const {
    return (augmentation.at(kSpeed).bits >> 32) * speeds.size() >> 32;
  }
  double speed(std::optional<Key> augmentation) const {
    return augmentation ? speeds[speed_index(*augmentation)] : 1;
  }

  // Playing faster is resampling from a higher rate. This rounds down and the resampler to the nearest
  // sample, so it always delivers enough.
  int64_t windows(ClipLength length, double speed) const {
    return bank.frames(
        static_cast<int64_t>(static_cast<double>(length.samples * bank.rate()) / (length.rate * speed)));
  }
  int64_t frames(ClipLength length, double speed) const { return ceil_div(windows(length, speed), stride); }

  // `feed` pushes the samples of so many windows into a stream.
  template <class Feed>
  void compute(int64_t count, std::optional<Key> augmentation, std::span<float> features,
               const Feed& feed) const {
    require(std::ssize(features) == ceil_div(count, stride) * stack * bank.bins(),
            "FrontEnd::compute got room for ", features.size(), " values, for ", count, " windows");
    const std::span<float> unstacked = features.first(count * bank.bins());
    FilterBank::Stream stream(bank, augmentation ? std::optional(augmentation->at(kDither)) : std::nullopt,
                              unstacked);
    feed(stream);
    require(stream.full(), "The resampler gave too few samples");
    if (features.empty()) return;
    const float mean = normalizer.apply(unstacked, bank.bins());
    if (stack > 1) stack_in_place(features, count);
    if (cmvn) cmvn->apply(features);
    if (augmentation) masks.apply(features, bank.bins(), stack, augmentation->at(kMasks), cmvn ? 0 : mean);
  }

  // Frame i joins the windows around i * stride, repeating the first and the last. Going backwards, no window
  // is overwritten before its last use, as the stack is at least the stride.
  void stack_in_place(std::span<float> features, int64_t count) const {
    const int64_t bins = bank.bins();
    for (int64_t place = std::ssize(features) / bins - 1; place > 0; --place) {
      const int64_t window =
          std::clamp<int64_t>(place / stack * stride + place % stack - (stack - 1) / 2, 0, count - 1);
      if (window != place) std::copy_n(&features[window * bins], bins, &features[place * bins]);
    }
  }

  // The first `samples` of a clip.
  void compute(const Clip& clip, int64_t samples, std::optional<Key> augmentation,
               std::span<float> features) const {
    const double playing = speed(augmentation);
    compute(windows({samples, clip.length.rate}, playing), augmentation, features,
            [&](FilterBank::Stream& stream) {
              Resampler resampler(clip.length.rate * playing, static_cast<double>(bank.rate()),
                                  [&](std::span<const float> block) { stream.push(block); });
              read_clip(clip, 0, samples, [&](std::span<const float> block) { resampler.push(block); });
              resampler.push({});
            });
  }

  FilterBank bank;
  Normalizer normalizer;
  int64_t stride, stack;
  std::vector<double> speeds;
  SpecAugment masks;
  std::optional<Cmvn> cmvn;
  double slowest = std::min(1.0, std::ranges::min(speeds));
  double fastest = std::max(1.0, std::ranges::max(speeds));
};

FrontEnd::FrontEnd(Settings& settings) : state_(std::make_unique<State>(settings)) {}
FrontEnd::~FrontEnd() = default;

int64_t FrontEnd::width() const { return state_->bank.bins() * state_->stack; }
int64_t FrontEnd::rate() const { return state_->bank.rate(); }
double FrontEnd::frame_seconds() const {
  return static_cast<double>(state_->stride * state_->bank.shift()) / static_cast<double>(rate());
}
const std::vector<double>& FrontEnd::speeds() const { return state_->speeds; }
int64_t FrontEnd::speed_index(Key augmentation) const {
  return static_cast<int64_t>(state_->speed_index(augmentation));
}
void FrontEnd::use_cmvn(Cmvn cmvn) { state_->cmvn = std::move(cmvn); }
const std::optional<Cmvn>& FrontEnd::cmvn() const { return state_->cmvn; }

int64_t FrontEnd::frames(ClipLength length, std::optional<Key> augmentation) const {
  return state_->frames(length, state_->speed(augmentation));
}

int64_t FrontEnd::fewest_frames(ClipLength length) const { return state_->frames(length, state_->fastest); }
int64_t FrontEnd::most_frames(ClipLength length) const { return state_->frames(length, state_->slowest); }

void FrontEnd::compute(const Clip& clip, std::optional<Key> augmentation, std::span<float> features) const {
  state_->compute(clip, clip.length.samples, augmentation, features);
}

void FrontEnd::compute(std::span<const float> samples, std::optional<Key> augmentation,
                       std::span<float> features) const {
  state_->compute(state_->bank.frames(std::ssize(samples)), augmentation, features,
                  [&](FilterBank::Stream& stream) { stream.push(samples); });
}

Cmvn FrontEnd::measure_cmvn(const std::vector<Clip>& clips) const {
  constexpr int64_t kMostSeconds = 10;
  constexpr double kLeastVariance = 1e-4;
  std::vector<double> sums(width());
  std::vector<double> squares(width());
  std::vector<float> features;
  double count = 0;
  for (const Clip& clip : clips) {
    const ClipLength start{std::min(clip.length.samples, kMostSeconds * clip.length.rate), clip.length.rate};
    features.resize(frames(start, {}) * width());
    state_->compute(clip, start.samples, {}, features);
    for (size_t at = 0; at < features.size(); at += sums.size(), ++count) {
      for (size_t bin = 0; bin < sums.size(); ++bin) {
        sums[bin] += features[at + bin];
        squares[bin] += double{features[at + bin]} * features[at + bin];
      }
    }
  }
  Cmvn cmvn;
  for (size_t bin = 0; bin < sums.size(); ++bin) {
    const double mean = sums[bin] / count;
    cmvn.shifts.push_back(static_cast<float>(-mean));
    cmvn.scales.push_back(
        static_cast<float>(1 / std::sqrt(std::max(squares[bin] / count - mean * mean, kLeastVariance))));
  }
  return cmvn;
}

}  // namespace voxfit
