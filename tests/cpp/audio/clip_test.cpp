#include <sndfile.h>

#include <numeric>

#include "support/corpus.h"

namespace voxfit {
namespace {

using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pointwise;
using Samples = std::vector<float>;

constexpr int kMp3 = SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III;
constexpr int kVorbis = SF_FORMAT_OGG | SF_FORMAT_VORBIS;
constexpr int kOpus = SF_FORMAT_OGG | SF_FORMAT_OPUS;
constexpr int kFlac = SF_FORMAT_FLAC | SF_FORMAT_PCM_16;
constexpr int kSphere = SF_FORMAT_NIST | SF_FORMAT_PCM_16;

// With the channels averaged; empty if libsndfile refuses the file.
Samples as_libsndfile_reads(const Path& path) {
  SF_INFO info{};
  SNDFILE* file = sf_open(path.c_str(), SFM_READ, &info);
  Samples mixed;
  for (Samples frame(info.channels); file != nullptr && sf_readf_float(file, frame.data(), 1) == 1;)
    mixed.push_back(std::accumulate(frame.begin(), frame.end(), 0.0F) / static_cast<float>(info.channels));
  sf_close(file);
  return mixed;
}

class Clips : public CorpusTest {
 protected:
  // Returns the bytes, which are also in the file "clip".
  std::string encode(int format, const Samples& samples, int channels = 1) const {
    SF_INFO info{.samplerate = 16000, .channels = channels, .format = format};
    SNDFILE* file = sf_open((folder / "clip").c_str(), SFM_WRITE, &info);
    require(file != nullptr, sf_strerror(nullptr));
    for (size_t at = 0; at < samples.size(); at += 4096)
      sf_write_float(file, &samples[at],
                     static_cast<sf_count_t>(std::min<size_t>(4096, samples.size() - at)));
    sf_close(file);
    return read_file(folder / "clip");
  }

  Measurement measure(const std::string& bytes, const MeasureOptions& options = {}) const {
    return measure_file(folder.write("clip", bytes), options);
  }

  const Samples noise = white_noise({7}, 64000);
};

TEST_F(Clips, AnySpanOfAnyFormatHasTheSamplesThatReadingFromTheStartGives) {
  for (const int format : {kMp3, kVorbis, kOpus, kFlac, kSphere, SF_FORMAT_WAV | SF_FORMAT_FLOAT,
                           SF_FORMAT_WAV | SF_FORMAT_IMA_ADPCM}) {
    // Vorbis is skipped in only when it is long.
    encode(format, format == kVorbis ? sine_wave(441, 1'300'000) : noise, format == kVorbis ? 1 : 2);
    const Samples whole = as_libsndfile_reads("clip");
    const Clip clip = measure_file("clip");
    ASSERT_EQ(clip.length.samples, std::ssize(whole)) << format;
    for (uint64_t trial = 0; trial < 12; ++trial) {
      const int64_t last = clip.length.samples - 200;
      const int64_t first = trial == 0 ? last : Key{8}.at(trial).below(last);
      EXPECT_THAT(samples_of(clip, first, 200),
                  Pointwise(FloatNear(1e-5), Samples(&whole[first], &whole[first] + 200)))
          << format << " from " << first;
    }
  }
}

TEST_F(Clips, PublicFilesReadAsLibsndfileReadsThemOrAreRefusedWithTheCause) {
  const Path shared = Path(__FILE__).parent_path() / "../../../../shared/data/audio-formats";
  if (!exists(shared)) GTEST_SKIP() << "needs the public data in " << shared;
  const Index index = open(shared, Needs::kAudio);
  EXPECT_GE(index.size(), 35);
  for (int64_t example = 0; example < index.size(); ++example) {
    const Samples expected = as_libsndfile_reads(index.audio_path(example));
    const Samples samples = samples_of(index.clip(example));
    EXPECT_TRUE(std::ranges::equal(samples, expected, [](float a, float b) {
      return std::abs(a - b) < 1e-6;
    })) << index.id(example);
  }
  for (const Fault& fault : index.faults()) {
    EXPECT_THAT(as_libsndfile_reads(fault.file), IsEmpty());
    EXPECT_THAT(fault.message, HasSubstr("-bit "));
  }
}

TEST_F(Clips, AnMp3IsReadToItsEndWhateverItsFirstFrameSuggests) {
  Samples fading = noise;
  fading.resize(4 * noise.size());
  const std::string mp3 = encode(kMp3, fading);
  std::string untagged = mp3;
  untagged.replace(mp3.find("Xing"), 4, 4, '\0');
  for (const auto& [bytes, copies] : {std::pair(untagged, 1), std::pair(mp3 + mp3, 2)}) {
    const Clip clip = measure(bytes);
    EXPECT_NEAR(clip.length.samples, copies * std::ssize(fading), 4000);
    EXPECT_EQ(std::ssize(samples_of(clip)), clip.length.samples);
  }
}

TEST_F(Clips, HalfAFileIsRefusedOrDoubtedInEveryFormat) {
  for (const int format : {kMp3, kVorbis, kOpus, kSphere, SF_FORMAT_RF64 | SF_FORMAT_PCM_16,
                           SF_FORMAT_AIFF | SF_FORMAT_PCM_16}) {
    const std::string bytes = encode(format, noise);
    EXPECT_EQ(measure(bytes).doubt, "") << format;
    EXPECT_THAT(measure(bytes.substr(0, bytes.size() * 3 / 4)).doubt, HasSubstr("cut short")) << format;
  }
  const std::string flac = encode(kFlac, noise);
  EXPECT_THAT([&] { measure(flac.substr(0, flac.size() / 2)); }, refusal("cut short"));
  const std::string first = encode(kVorbis, noise);
  EXPECT_THAT(measure(first + encode(kVorbis, noise)).doubt, HasSubstr("only the first"));
}

TEST_F(Clips, DamageInTheMiddleIsFoundByDecodingAll) {
  std::string flac = encode(kFlac, noise);
  flac.replace(flac.size() / 8, 5000, 5000, 'x');
  EXPECT_THAT([&] { samples_of(measure(flac)); }, refusal("data.decode_all"));
  EXPECT_THAT([&] { measure(flac, {.decode_all = true}); }, refusal("damaged"));
}

TEST_F(Clips, HeaderlessSamplesAreNeverTakenForAHeader) {
  Samples samples = noise;
  samples[0] = -1025.0F / 32768;  // the bytes that start an MP3 frame
  const Clip wav = measure(wav_bytes(samples));
  const Clip pcm =
      measure_file(folder.write("x.PCM", wav_bytes(samples).substr(44) + '\0'), {.pcm_rate = 8000});
  EXPECT_EQ(pcm.length.seconds(), 8);
  EXPECT_EQ(samples_of(pcm, 5, 63000), samples_of(wav, 5, 63000));
  EXPECT_EQ(samples_of(measure_file(folder.write("y.pcm", wav_bytes(samples)))), samples_of(wav));
}

TEST_F(Clips, AFileThatChangesAfterItWasMeasuredIsNoticed) {
  const Clip clip = measure(wav_bytes(noise));
  folder.write("clip", wav_bytes(noise));
  EXPECT_EQ(samples_of(clip).size(), noise.size());
  folder.write("clip", wav_bytes(white_noise({9}, std::ssize(noise))));
  EXPECT_THAT([&] { samples_of(clip, 0, 10); }, refusal("has changed"));
}

TEST_F(Clips, WhatCannotBeDecodedIsNamed) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {std::string("\0\0\0 ftypM4A ", 12), "AAC"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
      {"NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n", "Shorten"}};
  for (const auto& bad : cases)
    EXPECT_THAT([&] { measure(bad.first + std::string(2000, ' ')); }, refusal(bad.second));
}

TEST_F(Clips, AHeaderOrALengthOverTheLimitIsRefused) {
  std::string flac = encode(kFlac, noise);
  std::string padding = "\x01\xff\xff\xff";
  padding.resize(padding.size() + 0xffffff);
  EXPECT_EQ(measure(std::string(flac).insert(42, padding)).length.samples, std::ssize(noise));
  EXPECT_THAT([&] { measure(std::string(flac).insert(42, padding + padding + padding)); },
              refusal("limit of 32"));
  flac[22] = '\x7f';  // the second highest byte of the length
  EXPECT_THAT([&] { measure(flac); }, refusal("limit of 24 hours"));
}

}  // namespace
}  // namespace voxfit
