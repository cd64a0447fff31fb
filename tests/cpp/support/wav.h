#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>
#include <string>
#include <vector>

#include "voxfit/base/files.h"
#include "voxfit/base/random.h"

namespace voxfit {

inline std::vector<float> sine_wave(double hertz, int64_t samples, int32_t rate = 16000) {
  std::vector<float> wave(samples);
  for (int64_t at = 0; at < samples; ++at) {
    wave[at] =
        static_cast<float>(0.5 * std::sin(2 * std::numbers::pi * hertz * static_cast<double>(at) / rate));
  }
  return wave;
}

inline std::vector<float> white_noise(Key key, int64_t samples) {
  std::vector<float> wave(samples);
  for (int64_t at = 0; at < samples; ++at) wave[at] = static_cast<float>(key.at(at).uniform() - 0.5);
  return wave;
}

// A 16-bit WAV file with a 44-byte header. `samples` are interleaved, with full scale at 1.
inline std::string wav_bytes(std::span<const float> samples, int32_t rate = 16000, int64_t channels = 1) {
  const auto number = [](int64_t value, int size) {
    std::string bytes;
    for (int at = 0; at < size; ++at) bytes += static_cast<char>(value >> (8 * at));
    return bytes;
  };
  const int64_t data_bytes = 2 * std::ssize(samples);
  std::string bytes = "RIFF" + number(36 + data_bytes, 4) + "WAVEfmt " + number(16, 4) + number(1, 2) +
                      number(channels, 2) + number(rate, 4) + number(2 * channels * rate, 4) +
                      number(2 * channels, 2) + number(16, 2) + "data" + number(data_bytes, 4);
  for (const float sample : samples)
    bytes += number(std::clamp(std::lround(sample * 32768), -32768L, 32767L), 2);
  return bytes;
}

inline void write_wav(const Path& path, std::span<const float> samples, int32_t rate = 16000,
                      int64_t channels = 1) {
  write_file(path, wav_bytes(samples, rate, channels));
}

}  // namespace voxfit
