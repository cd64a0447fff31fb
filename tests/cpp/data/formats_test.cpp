#include <array>

#include "support/corpus.h"
#include "voxfit/data/token_table.h"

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

TEST_F(Formats, ADeclaredLengthIsOnlyComparedButNemosOffsetMakesASegment) {
  folder.write("nemo", R"({"audio_filepath": "b.wav", "duration": 0.2, "text": "x", "offset": null}
      {"audio_filepath": "b.wav", "duration": 0.02, "text": "tenth"}
      {"audio_filepath": "b.wav", "offset": 0.1, "duration": 0.05, "text": "part", "label": 7}
      {"audio_filepath": "b.wav", "offset": 0.3, "duration": 0.05, "text": "past the end"}
      {"path": "b.wav", "offset": 0.1, "start": 3, "end": 4, "text": "cut from elsewhere"})");
  const Index index = open("nemo");
  EXPECT_THAT(rows(index), ElementsAre("b.wav|3200||x", "b.wav|3200||tenth", "b.wav|800|7|part",
                                       "b.wav|3200||cut from elsewhere"));
  EXPECT_EQ(index.clip(2).offset, 1600);
  EXPECT_THAT(faults(index), ElementsAre("nemo:4 segment outside its audio"));
  EXPECT_THAT(notices(open("nemo")),
              ElementsAre("nemo:2 wrong declared length", "nemo:5 start and end not read"));
}

TEST_F(Formats, EachSupervisionOfALhotseCutIsAnExample) {
  const auto cut = [](const std::string& supervisions, const std::string& transforms = "") {
    return R"({"id": "c", "start": 0.05, "duration": 0.1, "channel": 1, "supervisions": [)" + supervisions +
           R"(], "recording": {"sources": [{"type": "file", "channels": [0], "source": "a.wav"}, )"
           R"({"type": "file", "channels": [1], "source": "b.wav"}], "transforms": [)" +
           transforms + "]}}\n";
  };
  const std::string early = R"({"id": "s1", "start": 0, "duration": 0.04, "text": "one", "speaker": "ann"})";
  const std::string late = R"({"id": "s2", "start": 0.05, "duration": 0.05, "text": "two"})";
  folder.write("cuts",
               cut(early + "," + late) + cut(early, R"({"name": "Speed", "kwargs": {"factor": 1.1}})") +
                   cut(early, R"({"name": "Volume"})") + cut(R"({"start": -1, "duration": 2, "text": ""})") +
                   cut("") + R"({"id": "m", "tracks": []})");
  const Index index = open("cuts");
  ASSERT_THAT(rows(index), ElementsAre("s1|640|ann|one", "s2|800||two", "c|704|ann|one"));
  EXPECT_EQ(samples_of(index.clip(1)), samples_of(measure_file("b.wav"), 1600, 800));
  EXPECT_EQ(samples_of(index.clip(2)), samples_of(measure_file("b.wav"), 880, 704));
  EXPECT_DOUBLE_EQ(index.length(2).seconds(), 0.04);
  EXPECT_THAT(faults(index), ElementsAre("cuts:3 unusable cut", "cuts:4 segment outside its audio",
                                         "cuts:5 unusable cut", "cuts:6 unusable cut"));
}

TEST_F(Formats, CommonVoiceClipsAreInTheirOwnFolderAndQuotesAreText) {
  copy_clip("a.wav", "en/clips/1.mp3");
  folder.write("en/train.tsv",
               "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\nc1\t1.mp3\t9f\t\"Go, he "
               "said.\t2\t\nc2\t1.mp3\t3a\tNo.\"\t2\t\n");
  EXPECT_THAT(rows(open("en/train.tsv")), ElementsAre("1.mp3|1600|c1|\"Go, he said.", "1.mp3|1600|c2|No.\""));
}

TEST_F(Formats, KoSpeechTranscriptsHaveNoHeader) {
  folder.write("K_01/1.pcm", std::string(3200, '\1'));
  folder.write("transcripts.txt", "K_01/1.pcm\t아 몬 소리야\t8 3 107 3\nK_01/1.pcm\t네\t41\n");
  EXPECT_THAT(rows(open("transcripts.txt")),
              ElementsAre("K_01/1.pcm|1600||아 몬 소리야", "K_01/1.pcm|1600||네"));
  for (const char* unclear : {"a.wav\t0.1\n", "a.wav\tann\tyes\n", "a.wav,yes\npath,text\nb.wav,no\n"})
    EXPECT_THAT([&] { open(folder.write("unclear", unclear)); }, refusal("header")) << unclear;
}

TEST_F(Formats, KoSpeechVocabulariesKeepTheirIds) {
  EXPECT_THAT(
      read_token_table(
          folder.write("v.csv", "\ufeffid,char,freq\r\n0,<pad>,0\r\n2,\",\",5\r\n1, ,9\r\n3,그,4\r\n"))
          .value(),
      ElementsAre("<pad>", " ", ",", "그"));
  EXPECT_FALSE(read_token_table(folder.write("plain", "id\nchar\n")));
  EXPECT_THAT([&] { read_token_table(folder.write("v.csv", "id,grpm\n0,a\n2,b\n")); },
              refusal("v.csv:3: \"b\" has the id 2"));
}

TEST_F(Formats, LibriSpeechFoldersAreMatchedWithTheirTranscripts) {
  for (const char* name : {"19-198-0.flac", "19-198-1.flac", "19-198-2.flac"})
    copy_clip("a.wav", Path("dev/19/198") / name);
  folder.write("dev/19/198/19-198.trans.txt", "19-198-0 ONE\n19-198-2 X\n19-198-2 Y\n19-198-3 LOST\n");
  EXPECT_THAT(rows(open("dev")), ElementsAre("19-198-0|1600|19|ONE"));
  EXPECT_THAT(faults(open("dev")), ElementsAre("dev/19/198/19-198-1.flac unmatched id",
                                               "dev/19/198/19-198.trans.txt:2 repeated id",
                                               "dev/19/198/19-198.trans.txt:4 unmatched id"));
}

TEST_F(Formats, OtherEncodingsAreReadOnlyWhenNamed) {
  const std::vector<std::array<std::string, 3>> cases = {{"gbk", "\xc4\xe3\xba\xc3", "你好"},
                                                         {"CP949", "\xbe\xc8\xb3\xe7", "안녕"}};
  CorpusOptions options;
  for (const auto& [encoding, bytes, text] : cases) {
    // Long enough for letters to straddle the blocks in which a file is read.
    std::string list = "path\ttext\na.wav\tok\n";
    for (int row = 0; row < 9000; ++row) list += "a.wav\t" + bytes + "\n";
    folder.write("list", list);
    EXPECT_THAT([] { open("list"); }, refusal("list:3: found bytes that are not UTF-8"));
    EXPECT_THAT([] { open("list"); }, refusal("data.encoding"));
    options.encoding = encoding;
    EXPECT_EQ(std::ranges::count(rows(Index::open("list", 1, {}, options)), "a.wav|1600||" + text), 9000);
    folder.write("list", list + "a.wav\t" + bytes[0]);
    EXPECT_THAT([&] { Index::open("list", 1, {}, options); },
                refusal("list:9003: found bytes that are not " + encoding));
  }
  for (const char* name : {"klingon", "gbk//IGNORE"}) {
    options.encoding = name;
    EXPECT_THAT([&] { Index::open("list", 1, {}, options); }, refusal("data.encoding is"));
  }
}

TEST_F(Formats, ExamplesThatAreLeftOutTakeNoOthersWithThem) {
  std::string list = "path\ttext\n";
  for (int row = 0; row < 12; ++row) list += concat(row % 2 == 0 ? "a" : "b", ".wav\t", row, "\n");
  const Index index = open(folder.write("list", list));
  for (uint64_t trial = 0; trial < 50; ++trial) {
    std::vector<int64_t> gone;
    std::vector<std::string> kept;
    for (int64_t example = 0; example < index.size(); ++example) {
      if (Key{trial}.at(example).below(2) == 0) {
        gone.push_back(example);
      } else {
        kept.push_back(rows(index)[example]);
      }
    }
    EXPECT_EQ(rows(index.without(gone)), kept);
    EXPECT_EQ(index.without(gone).fingerprint() == index.fingerprint(), gone.empty());
  }
}

TEST_F(Formats, InputPastALimitIsRefusedByName) {
  for (const char* item : {"{},", "0,"}) {
    std::string list = R"({"supervisions": [)";
    for (int count = 0; count <= 20000; ++count) list += item;
    EXPECT_THAT(open(folder.write("list", list + "{}]}")).faults().at(0).message,
                ::testing::HasSubstr("limit of 20000"));
  }
  const std::string row = R"({"path": "a.wav", "text": "x", "notes": ")";
  EXPECT_EQ(open(folder.write("list", row + std::string(2 << 20, 'x') + "\"}")).size(), 1);
  EXPECT_THAT([&] { open(folder.write("list", row + std::string(9 << 20, 'x'))); },
              refusal("limit of 8 MiB"));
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
