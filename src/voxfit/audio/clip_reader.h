#pragma once

#include <sndfile.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "voxfit/audio/clip.h"

namespace voxfit {

// Decodes an audio file block by block, mixed down to one channel, with full scale at 1.
// Every failure is an InputError with the path and the cause.
class ClipReader {
 public:
  ClipReader(const Path& path, int32_t channel, int32_t pcm_rate);

  int32_t rate() const { return info_.samplerate; }

  // The length that the header commits to. Empty if it has only an estimate or a placeholder.
  std::optional<int64_t> promised_samples() const;

  uint64_t mark() const;  // as in a Clip

  // Only then can a sample be infinite or not a number.
  bool holds_floats() const;

  // Whether samples lie at known places, so that skipping gives the same ones as reading on.
  bool can_skip() const;
  bool skip_to(int64_t sample);

  // The next samples, valid until the next call; empty at the end.
  std::span<const float> next_block();

 private:
  bool is_headerless() const;
  void open();
  int64_t sample_bytes() const;
  std::optional<int64_t> wav_data_bytes() const;
  void reopen_if_unfinished();

  InputFile file_;
  int32_t channel_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> sound_{nullptr, &sf_close};
  std::vector<float> block_;
};

}  // namespace voxfit
