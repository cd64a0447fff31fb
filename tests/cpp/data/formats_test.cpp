#include "support/corpus.h"

namespace voxfit {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Formats = CorpusTest;

TEST_F(Formats, FunAsrRowsAreMeasuredWhateverTheyDeclare) {
  folder.write("lists/1.jsonl", R"({"key": "u1", "source": "a.wav", "source_len": 90, "target": "你好"})");
  folder.write("lists/2.jsonl",
               "\n"
               R"({"source": "b.wav", "target": "yes", "target_len": 1})");
  EXPECT_THAT(rows(open("lists/1.jsonl")), ElementsAre("u1|1600||你好"));
  folder.write("all.list", "lists/1.jsonl\nlost.jsonl\nlists/2.jsonl\n");
  const Index index = open("all.list");
  EXPECT_THAT(rows(index), ElementsAre("u1|1600||你好", "b.wav|3200||yes"));
  EXPECT_EQ(index.where(1), concat((folder / "lists/2.jsonl").string(), ":2"));
  EXPECT_THAT(faults(index), ElementsAre("all.list:2 missing list"));
}

TEST_F(Formats, APathThatCouldMeanTwoFilesIsRefusedUnlessTheFormatDecides) {
  copy_clip("b.wav", "lists/a.wav");
  folder.write("lists/funasr", R"({"source": "a.wav", "target": "x"})");
  EXPECT_THAT([] { open("lists/funasr"); }, refusal("data.audio_folder"));
  CorpusOptions options;
  options.audio_folder = ".";
  EXPECT_THAT(rows(Index::open("lists/funasr", 1, {}, options)), ElementsAre("a.wav|1600||x"));
  folder.write("lists/own", "path\ttext\nb.wav\ty\na.wav\tx\n");
  EXPECT_THAT(rows(open("lists/own")), ElementsAre("a.wav|3200||x"));
}

TEST_F(Formats, KaldiListsAreJoinedById) {
  folder.write("data/train/wav.scp", "u1 a.wav\nu2\tb.wav\nu3 a.wav\nu4 a.wav\nu5 a.wav\nu5 b.wav\n");
  folder.write("data/train/text", "u2 two  words\nu4 x\nu1\nu9 x\nu4 y\nu5 x\n");
  folder.write("data/train/utt2spk", "u1 ann\nu2 bob\nu3 ann\n");
  for (const char* name : {"data/train", "data/train/", "data/train/wav.scp"}) {
    EXPECT_THAT(rows(open(name)), ElementsAre("u1|1600|ann|", "u2|3200|bob|two words"));
    EXPECT_THAT(faults(open(name)),
                ElementsAre("data/train/wav.scp:3 unmatched id", "data/train/wav.scp:6 repeated id",
                            "data/train/text:4 unmatched id", "data/train/text:5 repeated id"));
  }
  current_path(folder / "cache");
  EXPECT_EQ(open("../data/train", Needs::kSpeaker).size(), 3);
  EXPECT_EQ(open("../data/train", Needs::kAudio).size(), 4);
}

TEST_F(Formats, KaldiSegmentsReadTheirOwnSamples) {
  folder.write("wav.scp", "rec b.wav\n");
  folder.write("segments",
               "s1 rec 0.05 0.1\ns2 rec 0.15 -1\ns3 rec 0.1 0.21\ns4 rec 0.1 9\ns5 lost 0 1\ns6 rec 1\n");
  const Index index = open(".", Needs::kAudio);
  EXPECT_THAT(rows(index), ElementsAre("s1|800||", "s2|800||", "s3|1600||"));
  EXPECT_THAT(faults(index), ElementsAre("./segments:4 segment outside its audio",
                                         "./segments:5 unmatched id", "./segments:6 malformed row"));
  const Clip whole = measure_file("b.wav");
  EXPECT_EQ(samples_of(index.clip(0)), samples_of(whole, 800, 800));
  EXPECT_EQ(samples_of(index.clip(1), 100, 50), samples_of(whole, 2500, 50));
}

TEST_F(Formats, SpeakersComeFromAColumnOrAFolder) {
  folder.write(
      "csv/train.csv",
      "ID,dur,path,start,stop,spk\nx,0.2,b.wav,0,0.1,ann\ny,0.2,b.wav,0.1,0.2,bob\nz,1,a.wav,0,1,\n");
  const Index table = open("csv/train.csv", Needs::kSpeaker);
  EXPECT_THAT(rows(table), ElementsAre("x|3200|ann|", "y|3200|bob|"));
  EXPECT_THAT(faults(table), ElementsAre("csv/train.csv:4 no speaker"));
  EXPECT_THAT([] { open("csv/train.csv"); }, refusal("no \"text\" column"));

  for (const char* name : {"bob/2.WAV", "ann/video/1.wav", "ann/._1.wav", "stray.wav"})
    copy_clip("a.wav", Path("people") / name);
  create_directory_symlink(folder / "people", folder / "people/ann/loop");
  const Index people = open("people", Needs::kSpeaker);
  EXPECT_THAT(rows(people), ElementsAre("ann/video/1.wav|1600|ann|", "bob/2.WAV|1600|bob|"));
  EXPECT_THAT(faults(people), ElementsAre("people/stray.wav no speaker"));
  EXPECT_THAT([] { open("people"); }, refusal("no transcripts"));
}

TEST_F(Formats, AudioAloneServesWhereNothingElseIsNeeded) {
  copy_clip("a.wav", "my clips/a.wav");
  for (const char* list :
       {"path\nmy clips/a.wav\n", "my clips/a.wav\n", "n1 my clips/a.wav\n", R"({"path": "a.wav"})"}) {
    folder.write("noise", list);
    EXPECT_EQ(open("noise", Needs::kAudio).size(), 1) << list;
    EXPECT_THAT(faults(open("noise", Needs::kAudio)), IsEmpty());
  }
}

TEST_F(Formats, OnlyNeededSpeakersChangeTheFingerprint) {
  const auto fingerprint = [&](const std::string& speaker, Needs needs) {
    return open(folder.write("list", "path\ttext\tspeaker\na.wav\tyes\t" + speaker), needs).fingerprint();
  };
  EXPECT_EQ(fingerprint("ann", Needs::kText), fingerprint("bob", Needs::kText));
  EXPECT_NE(fingerprint("ann", Needs::kSpeaker), fingerprint("bob", Needs::kSpeaker));
}

}  // namespace
}  // namespace voxfit
