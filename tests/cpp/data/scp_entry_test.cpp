#include "voxfit/data/scp_entry.h"

#include "support/corpus.h"

namespace voxfit {
namespace {

using ::testing::ElementsAre;
using ScpCommands = CorpusTest;

// "path channel", or the kind of fault.
std::string reading_of(const std::string& entry) {
  ManifestRow row;
  read_scp_entry(entry, row);
  return row.fault.empty() ? concat(row.path, " ", row.channel) : row.fault_kind;
}

TEST(ScpEntry, APlainConversionIsReadAsItsFile) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"flac -c -d -s /a/b.flac |", "/a/b.flac -1"},
      {"flac -cds 'my clips/b (1).flac'|", "my clips/b (1).flac -1"},
      {"/kaldi/tools/sph2pipe_v2.5/sph2pipe -f wav -p -c 2 x.sph |", "x.sph 1"},
      {"sph2pipe -f wav x.sph | sox -t wav - -r 16000 -t wav - |", "x.sph -1"},
      {"sox my\\ clips/x.mp3 -t wav -r 16k -b 16 -e signed -c 1 - |", "my clips/x.mp3 -1"},
      {"sox -t flac \"x y.flac\" -t wav - remix 1 rate -v 8k |", "x y.flac 0"},
      {"ffmpeg -v 8 -i x.opus -f wav -acodec pcm_s16le -ar 16000 -ac 1 - 2>/dev/null |", "x.opus -1"},
      {"ffmpeg -threads 1 -i x.mp3 -ar 16000 -map_channel 0.0.1 -f wav pipe:1 |", "x.mp3 1"},
      {"cat x.wav |", "x.wav -1"},
      {"\"my clips/x.wav\"", "my clips/x.wav -1"}};
  for (const auto& [entry, reading] : cases) EXPECT_EQ(reading_of(entry), reading) << entry;
}

TEST(ScpEntry, ACommandThatWouldGiveOtherAudioIsRefused) {
  for (const char* entry : {"sox x.wav -t wav - speed 0.9 |",
                            "sox x.wav -t wav - trim 1 2 |",
                            "sox -v 2 x.wav -t wav - |",
                            "sox -r 8000 x.wav -t wav - |",
                            "sox -t raw x.pcm -t wav - |",
                            "sox x.wav y.wav -t wav - |",
                            "sox x.wav -t wav - remix 1,2 |",
                            "sox x.wav -t wav - | sox - -t wav - speed 1.1 |",
                            "sox x.wav -c 1 -t wav - | sox - -t wav - remix 1 |",
                            "ffmpeg -ss 3 -i x.mp3 -f wav - |",
                            "ffmpeg -i x.mp3 -t 3 -f wav - |",
                            "ffmpeg -i x.mp3 -af volume=2 -f wav - |",
                            "flac -cds --skip=9 x.flac |",
                            "sph2pipe -t 1:2 x.sph |",
                            "cat x.wav y.wav |",
                            "cat $HOME/x.wav |",
                            "cat *.wav |",
                            "cat 'x.wav |",
                            "cat x.wav | cat y.wav |",
                            "cat x.wav || cat y.wav |",
                            "wav-reverberate x.wav - |",
                            "|"})
    EXPECT_EQ(reading_of(entry), "command") << entry;
}

TEST(ScpEntry, AnyNameSurvivesEachWayOfQuotingIt) {
  const std::vector<std::string> letters = {"a", "é", " ", "|", ";", "$", "\"", "\\", "(", "*", "-", "`"};
  for (uint64_t trial = 0; trial < 500; ++trial) {
    std::string name = "x";
    std::string escaped = name;
    for (uint64_t at = 0; at < trial % 9; ++at) {
      const std::string& letter = letters[Key{trial}.at(at).below(std::ssize(letters))];
      name += letter;
      escaped += "\\" + letter;
    }
    EXPECT_EQ(reading_of("flac -cds '" + name + "' |"), name + " -1");
    EXPECT_EQ(reading_of("sox " + escaped + " -t wav - |"), name + " -1");
  }
}

TEST_F(ScpCommands, NoneIsRunAndTheChosenChannelIsRead) {
  std::vector<float> stereo;
  const std::vector<float> right = samples_of(measure_file("a.wav"));
  for (const float sample : right) stereo.insert(stereo.end(), {0, sample});
  folder.write("call.wav", wav_bytes(stereo, 16000, 2));
  folder.write("wav.scp",
               "u1 touch marker |\nu2 cat a.wav; touch marker |\nu3 sox call.wav -t wav - remix 2 |\n"
               "u4 sox call.wav -t wav - remix 3 |\n");
  const Index index = open("wav.scp", Needs::kAudio);
  EXPECT_THAT(faults(index),
              ElementsAre("wav.scp:1 command", "wav.scp:2 command", "wav.scp:4 missing channel"));
  EXPECT_EQ(samples_of(index.clip(0)), right);
  EXPECT_FALSE(exists(folder / "marker"));
}

}  // namespace
}  // namespace voxfit
