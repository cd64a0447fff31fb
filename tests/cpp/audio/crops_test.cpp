#include "voxfit/audio/crops.h"

#include <gmock/gmock.h>

#include <set>

#include "support/scratch_folder.h"
#include "support/wav.h"

namespace voxfit {
namespace {

using Values = std::vector<float>;

constexpr int64_t kRate = 16000;

class Crops : public testing::Test {
 protected:
  Clip clip_of(const Values& samples) const {
    write_wav(folder / "clip.wav", samples);
    return {folder / "clip.wav", measure_clip(folder / "clip.wav")};
  }

  // The amplitude at a frequency that has whole periods in the samples.
  static double amplitude(const Values& samples, double hertz) {
    double sine = 0;
    double cosine = 0;
    for (size_t at = 0; at < samples.size(); ++at) {
      const double angle = 2 * std::numbers::pi * hertz * static_cast<double>(at) / kRate;
      sine += samples[at] * std::sin(angle);
      cosine += samples[at] * std::cos(angle);
    }
    return 2 * std::hypot(sine, cosine) / static_cast<double>(samples.size());
  }

  const ScratchFolder folder;
};

TEST_F(Crops, StartAnywhereAndHoldTheClipsOwnSamples) {
  Values ramp(104);
  for (size_t at = 0; at < ramp.size(); ++at) ramp[at] = static_cast<float>(at) / 128;
  const Clip clip = clip_of(ramp);
  std::set<int64_t> starts;
  for (uint64_t draw = 0; draw < 60; ++draw) {
    Values crop(100);
    ASSERT_EQ(read_crop(clip, kRate, 1, Key{1}.at(draw), crop), 100);
    const int64_t start = std::lround(128 * crop[0]);
    EXPECT_EQ(crop, Values(ramp.begin() + start, ramp.begin() + start + 100));
    starts.insert(start);
  }
  EXPECT_THAT(starts, testing::ElementsAre(0, 1, 2, 3, 4));
}

TEST_F(Crops, OfAShortClipEndInZeros) {
  Values crop(6, 1);
  EXPECT_EQ(read_crop(clip_of({0.5, 0.25}), kRate, 1, {}, crop), 2);
  EXPECT_THAT(crop, testing::ElementsAre(0.5, 0.25, 0, 0, 0, 0));
}

TEST_F(Crops, RiseInPitchWithTheirSpeed) {
  Values crop(8000);
  read_crop(clip_of(sine_wave(1000, 2 * kRate)), kRate, 1.1, {3}, crop);
  EXPECT_NEAR(amplitude(crop, 1100), 0.5, 0.005);
}

TEST_F(Crops, TakeALoopedNoiseAtTheStatedRatio) {
  Values crop = sine_wave(440, 8000);
  add_noise(crop, kRate, clip_of(sine_wave(2000, 800)), 12, {});
  EXPECT_NEAR(20 * std::log10(amplitude(crop, 440) / amplitude(crop, 2000)), 12, 0.01);
}

TEST_F(Crops, ReverberateAsAPlainConvolutionDoes) {
  const Values dry = white_noise({1}, 700);
  Values response(300);
  response[2] = 0.5;
  response[41] = -0.25;
  response[299] = 0.125;
  Values expected(dry.size());
  for (size_t at = 0; at < dry.size(); ++at) {
    for (size_t lag = 0; lag <= at && lag < response.size(); ++lag)
      expected[at] += response[lag] * dry[at - lag];
  }
  const float peak = std::max(std::ranges::max(expected), -std::ranges::min(expected));
  for (float& sample : expected) sample /= peak;
  Values wet = dry;
  add_reverberation(wet, kRate, clip_of(response));
  EXPECT_THAT(wet, testing::Pointwise(testing::FloatNear(1e-5), expected));
}

}  // namespace
}  // namespace voxfit
