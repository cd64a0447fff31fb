#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "voxfit/audio/clip.h"
#include "voxfit/audio/cmvn.h"
#include "voxfit/base/random.h"
#include "voxfit/base/settings.h"

namespace voxfit {

// From an audio file to the model's input: decode, mix down, resample and change speed, Kaldi's log-mel
// filter banks, normalisation, stacking at a lower frame rate, SpecAugment. Audio streams through in blocks,
// so a thread's scratch does not grow with the clip. Every method may be called from many threads at once.
//
// `augmentation` keys every random choice for one example in one epoch; without it there is none.
class FrontEnd {
 public:
  // Reads the `features.*` and `augment.*` keys.
  explicit FrontEnd(Settings& settings);
  ~FrontEnd();
  FrontEnd(const FrontEnd&) = delete;
  FrontEnd& operator=(const FrontEnd&) = delete;

  int64_t width() const;  // values in a frame
  int64_t rate() const;   // of samples
  double frame_seconds() const;

  // Which of `augment.speeds` a key chooses.
  const std::vector<double>& speeds() const;
  int64_t speed_index(Key augmentation) const;

  // The corpus's statistics, which apply to stacked frames. They are set before any other thread is here.
  void use_cmvn(Cmvn cmvn);
  const std::optional<Cmvn>& cmvn() const;
  Cmvn measure_cmvn(const std::vector<Clip>& clips) const;  // from their first seconds

  // Exactly the frames that compute() writes, from arithmetic alone. Zero for a clip shorter than a window.
  int64_t frames(ClipLength length, std::optional<Key> augmentation) const;
  int64_t fewest_frames(ClipLength length) const;  // under any key, or none
  int64_t most_frames(ClipLength length) const;    // under any key, or none

  // Fills `features` [frames, width]. Throws an InputError if the file no longer has this length, or holds
  // samples that are not finite.
  void compute(const Clip& clip, std::optional<Key> augmentation, std::span<float> features) const;

  // Likewise from samples at rate() and at the speed wanted.
  void compute(std::span<const float> samples, std::optional<Key> augmentation,
               std::span<float> features) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace voxfit
