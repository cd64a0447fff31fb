#pragma once

#include <sndfile.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "voxfit/audio/clip.h"
#include "voxfit/audio/clip_mp3.h"
#include "voxfit/audio/clip_source.h"

namespace voxfit {

// Decodes an audio file block by block, as one channel, with full scale at 1.
// Every failure is an InputError with the path and the cause.
class ClipReader {
 public:
  ClipReader(const Path& path, int32_t channel, int32_t pcm_rate);

  const InputFile& file() const { return file_; }
  int32_t rate() const { return info_.samplerate; }
  uint64_t mark() const;  // as in a Clip

  // The length that the header commits to. Empty if it has only an estimate or a placeholder.
  std::optional<int64_t> promised_samples() const;

  // The length that any header gives, right or wrong; zero if there is none.
  int64_t stated_samples() const { return info_.frames != SF_COUNT_MAX && !mp3_ ? info_.frames : 0; }

  // A length that is found without decoding, and is the true one if the samples are seen to end there.
  std::optional<int64_t> likely_samples();

  // Only then can a sample be infinite or not a number.
  bool holds_floats() const;

  // Before any reading: goes as near to `sample` as the format allows, without passing it, and returns the
  // place. Empty if the file is too damaged or too short for that.
  std::optional<int64_t> skip_toward(int64_t sample);

  // The next samples, valid until the next call; empty at the end.
  std::span<const float> next_block();

 private:
  void open();
  int encoding() const { return info_.format & SF_FORMAT_SUBMASK; }
  int64_t sample_bytes() const;
  std::optional<int64_t> wav_data_bytes() const;
  void reopen_if_unfinished();

  InputFile file_;
  ClipSource source_{file_};
  int32_t channel_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> sound_{nullptr, &sf_close};
  std::optional<Mp3Decoder> mp3_;  // takes over from `sound_`
  std::vector<float> block_;
};

}  // namespace voxfit
