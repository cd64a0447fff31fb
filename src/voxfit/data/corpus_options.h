#pragma once

#include <cstdint>
#include <string>

#include "voxfit/audio/clip.h"
#include "voxfit/base/settings.h"

namespace voxfit {

// How a corpus is read.
struct CorpusOptions {
  // What a row must have besides its audio. A text or a speaker that is not needed is still read.
  enum class Needs : uint8_t { kText, kSpeaker, kAudio };

  CorpusOptions() = default;
  CorpusOptions(Settings& settings, Needs needs)
      : needs(needs),
        encoding(settings.text("data.encoding")),
        audio_folder(settings.path("data.audio_folder")),
        pcm_rate(static_cast<int32_t>(
            settings.integer("data.pcm_rate", kUsualPcmRate, kLowestRate, kHighestRate))),
        decode_all(settings.flag("data.decode_all", false)) {}

  Needs needs = Needs::kText;
  std::string encoding;              // of the lists; empty for UTF-8
  std::string audio_folder;          // what relative audio paths start from; empty for the format's own rule
  int32_t pcm_rate = kUsualPcmRate;  // of audio without a header
  bool decode_all = false;           // finds damage in the middle of a file
};

}  // namespace voxfit
