#include <gmock/gmock.h>

#include <complex>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "support/scratch_folder.h"
#include "support/wav.h"
#include "voxfit/audio/front_end.h"
#include "voxfit/base/parallel.h"

namespace voxfit {
namespace {

using ::testing::Each;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;
using ::testing::ThrowsMessage;
using Values = std::vector<float>;

constexpr int64_t kBins = 80;
constexpr size_t kRiffSizeAt = 4;
constexpr size_t kDataSizeAt = 40;

// Kaldi's definition for one 25 ms window at 16 kHz, with a plain Fourier sum.
Values reference_frame(std::span<const float> samples) {
  constexpr double kTurn = 2 * std::numbers::pi;
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / 400;
  const auto mel = [](double hertz) { return 1127 * std::log(1 + hertz / 700); };
  std::vector<double> energies(kBins);
  for (int line = 0; line < 256; ++line) {
    std::complex<double> sum;
    for (int at = 0; at < 400; ++at) {
      const double emphasised = 32768 * (samples[at] - mean - 0.97 * (samples[std::max(at - 1, 0)] - mean));
      sum += emphasised * std::pow(0.5 - 0.5 * std::cos(kTurn * at / 399), 0.85) *
             std::polar(1.0, kTurn * at * line / 512);
    }
    const double place = (mel(line * 16000.0 / 512) - mel(20)) / (mel(8000) - mel(20)) * (kBins + 1);
    for (int bin = 0; bin < kBins; ++bin)
      energies[bin] += std::norm(sum) * std::max(0.0, 1 - std::abs(place - bin - 1));
  }
  Values frame;
  for (const double energy : energies) frame.push_back(static_cast<float>(std::log(energy)));
  return frame;
}

// A mono 16 kHz FLAC file of zeros in two frames of 192 samples, whose header states `stated` samples.
std::string flac_bytes(uint8_t stated_high, uint8_t stated_low) {
  const auto checksum = [](const std::string& bytes, uint32_t polynomial, int bits) {
    uint32_t sum = 0;
    for (const unsigned char byte : bytes) {
      sum ^= byte << (bits - 8);
      for (int bit = 0; bit < 8; ++bit) sum = sum << 1 ^ ((sum >> (bits - 1) & 1) != 0 ? polynomial : 0);
    }
    return sum;
  };
  std::string file("fLaC\x80\0\0\x22\0\xc0\0\xc0\0\0\0\0\0\0\x03\xe8\0\xf0\0\0", 24);
  file += {static_cast<char>(stated_high), static_cast<char>(stated_low)};
  file += std::string(16, '\0');
  for (const char number : {'\0', '\1'}) {
    std::string frame = std::string("\xff\xf8\x15\x08") + number;
    frame += static_cast<char>(checksum(frame, 0x07, 8));
    frame += std::string(3, '\0');
    const uint32_t sum = checksum(frame, 0x8005, 16);
    file += frame + static_cast<char>(sum >> 8) + static_cast<char>(sum);
  }
  return file;
}

class Audio : public ::testing::Test {
 protected:
  ClipLength measure(const std::string& bytes) const { return measure_clip(folder.write("clip", bytes)); }

  Values features(const std::string& wav, const char* json, std::optional<Key> key = {}) const {
    Settings settings(Json::parse(json));
    const FrontEnd front_end(settings);
    settings.reject_unknown();
    const ClipLength length = measure(wav);
    Values values(front_end.frames(length, key) * front_end.width(), std::numeric_limits<float>::quiet_NaN());
    front_end.compute({folder / "clip", length}, key, values);
    return values;
  }

  static int64_t loudest_bin(const Values& values) {
    const auto frame = values.begin() + 20 * kBins;
    return std::max_element(frame, frame + kBins) - frame;
  }

  static constexpr const char* kRaw = R"({"features.normalize": "none"})";
  ScratchFolder folder;
  std::string noise = wav_bytes(white_noise({1}, 16000));
};

TEST_F(Audio, AFileThatIsEmptyOrCutShortIsRefusedWithTheCause) {
  const std::string flac = flac_bytes(1, 128);
  ASSERT_EQ(measure(flac).samples, 384);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "0 bytes"},
      {"this is no audio at all", "not audio"},
      {wav_bytes({}), "no samples"},
      {noise.substr(0, 44), "cut short"},
      {noise.substr(0, 9000), "cut short"},
      {flac.substr(0, flac.size() - 4), "cut short"}};
  for (const auto& bad : cases)
    EXPECT_THAT([&] { measure(bad.first); }, ThrowsMessage<InputError>(HasSubstr(bad.second)));
}

TEST_F(Audio, AStreamedFileWithAPlaceholderSizeReadsWhole) {
  const Values expected = features(noise, kRaw);
  for (const std::string& size :
       {std::string(4, '\xff'), std::string("\0\xf0\xff\x7f", 4), std::string(4, '\0')}) {
    EXPECT_EQ(features(noise.replace(kRiffSizeAt, 4, size).replace(kDataSizeAt, 4, size), kRaw), expected);
  }
  EXPECT_EQ(measure(flac_bytes(0, 0)).samples, 384);
}

TEST_F(Audio, SamplesThatAreNotFiniteAreFoundByMeasuring) {
  noise[20] = 3;   // floating point
  noise[32] = 4;   // bytes in a sample
  noise[34] = 32;  // bits in a sample
  noise.replace(44, 32000, 32000, '\0').replace(8044, 4, 4, '\xff');
  EXPECT_THAT([&] { measure(noise); }, ThrowsMessage<InputError>(HasSubstr("not finite")));
}

TEST_F(Audio, FilterBanksFollowKaldisDefinition) {
  Values samples = white_noise({2}, 20000);
  for (float& sample : samples) sample = std::round(sample * 3000 + 500) / 32768;
  const Values values = features(wav_bytes(samples), kRaw);
  ASSERT_EQ(std::ssize(values), 123 * kBins);
  for (const int64_t frame : {0, 50, 122}) {
    EXPECT_THAT(Values(values.begin() + frame * kBins, values.begin() + (frame + 1) * kBins),
                Pointwise(FloatNear(1e-3), reference_frame(std::span(samples).subspan(frame * 160, 400))));
  }
}

TEST_F(Audio, ComputeWritesExactlyTheFramesPromisedAtAnyRateAndSpeed) {
  const char* json =
      R"({"augment": {"speeds": [0.5, 0.9, 1, 1.1, 1.97], "freq_masks": 2, "freq_width": 99, "time_masks": 2}})";
  Settings settings(Json::parse(json));
  const FrontEnd front_end(settings);
  const std::vector<int32_t> rates = {1000, 8000, 11025, 16000, 16001, 22050, 44100, 48000};
  for (uint64_t trial = 0; trial < 100; ++trial) {
    const Key key = Key{3}.at(trial);
    const int64_t channels = 1 + key.named("channels").below(3);
    const ClipLength length{1 + key.named("samples").below(trial % 2 == 0 ? 1500 : 12000),
                            rates[trial / 2 % rates.size()]};
    const Values values =
        features(wav_bytes(white_noise(key, length.samples * channels), length.rate, channels), json, key);
    EXPECT_TRUE(std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) << trial;
    EXPECT_GE(std::ssize(values), front_end.fewest_frames(length) * kBins);
    EXPECT_LE(std::ssize(values), front_end.most_frames(length) * kBins);
  }
}

TEST_F(Audio, ATonesPitchSurvivesResamplingAndFollowsTheSpeed) {
  const int64_t bin = loudest_bin(features(wav_bytes(sine_wave(1000, 16000)), kRaw));
  EXPECT_EQ(loudest_bin(features(wav_bytes(sine_wave(1000, 44100, 44100), 44100), kRaw)), bin);
  EXPECT_EQ(loudest_bin(features(wav_bytes(sine_wave(800, 16000)),
                                 R"({"features.normalize": "none", "augment.speeds": 1.25})", Key{})),
            bin);
}

TEST_F(Audio, ChannelsAreAveraged) {
  Values mono = white_noise({4}, 9000);
  Values stereo;
  for (float& sample : mono) {
    sample = std::round(sample * 1000) / 32768;
    stereo.insert(stereo.end(), {3 * sample, -sample});
  }
  EXPECT_EQ(features(wav_bytes(stereo, 16000, 2), kRaw), features(wav_bytes(mono), kRaw));
}

TEST_F(Audio, EachNormalisationCentresAndScalesWhatItSays) {
  for (const std::string kind : {"bins", "mean", "scalar"}) {
    const Values values = features(noise, Json{{"features.normalize", kind}}.dump().c_str());
    double top_mean = 0;
    double top_square = 0;
    for (size_t at = kBins - 1; at < values.size(); at += kBins) {
      top_mean += values[at] / 98;
      top_square += values[at] * values[at] / 98;
    }
    EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / (98 * kBins), 0, 1e-4);
    EXPECT_NEAR(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / (98 * kBins), 1,
                1e-4);
    EXPECT_EQ(std::abs(top_mean) < 1e-4, kind != "scalar");
    EXPECT_EQ(std::abs(top_square - 1) < 1e-4, kind == "bins");
  }
}

TEST_F(Audio, SilenceGivesFiniteFeatures) {
  const std::string silence = wav_bytes(Values(4000));
  EXPECT_THAT(features(silence, "{}"), Each(FloatNear(0, 1e-6)));
  EXPECT_THAT(features(silence, kRaw),
              Each(FloatNear(std::log(std::numeric_limits<float>::epsilon()), 1e-5)));
}

TEST_F(Audio, AugmentationDependsOnTheKeyAlone) {
  for (const char* json : {R"({"features.dither": 1})", R"({"augment.speeds": [0.9, 1.1]})",
                           R"({"augment.freq_masks": 2})", R"({"augment.time_masks": 2})"}) {
    EXPECT_EQ(features(noise, json), features(noise, "{}"));
    std::set<Values> results;
    for (uint64_t trial = 0; trial < 16; ++trial) results.insert(features(noise, json, Key{trial % 8}));
    EXPECT_GT(results.size(), 1) << json;
    EXPECT_LE(results.size(), 8) << json;
  }
}

TEST_F(Audio, MasksWriteTheMeanWithinTheirLimits) {
  const Values plain = features(noise, kRaw);
  const double mean = std::accumulate(plain.begin(), plain.end(), 0.0) / (98 * kBins);
  for (uint64_t trial = 0; trial < 10; ++trial) {
    const Values masked = features(
        noise,
        R"({"features.normalize": "none", "augment": {"freq_masks": 1, "freq_width": 5, "time_masks": 1}})",
        Key{trial});
    Values changed;
    for (size_t at = 0; at < plain.size(); ++at) {
      if (masked[at] != plain[at]) changed.push_back(masked[at]);
    }
    EXPECT_THAT(changed, Each(FloatNear(static_cast<float>(mean), 1e-4)));
    EXPECT_LE(std::ssize(changed), 5 * 98 + 4 * kBins);
  }
}

TEST_F(Audio, ThreadsSharingAFrontEndAgreeBitForBit) {
  const char* json = R"({"augment.speeds": 0.9, "features.dither": 1})";
  const Values expected = features(noise, json, Key{5});
  Settings settings(Json::parse(json));
  const FrontEnd front_end(settings);
  for_each_in_parallel(16, 4, [&](int64_t) {
    Values values(expected.size());
    front_end.compute({folder / "clip", {16000, 16000}}, Key{5}, values);
    EXPECT_EQ(values, expected);
  });
}

TEST_F(Audio, AFileThatChangedSinceMeasuringIsRefused) {
  Settings settings(Json::object());
  const FrontEnd front_end(settings);
  const Path path = folder.write("clip", noise);
  for (const ClipLength stale : {ClipLength{15999, 16000}, {32000, 16000}, {16000, 8000}}) {
    Values values(front_end.frames(stale, {}) * kBins);
    EXPECT_THROW(front_end.compute({path, stale}, {}, values), InputError);
  }
}

}  // namespace
}  // namespace voxfit
