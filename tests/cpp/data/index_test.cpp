#include "voxfit/data/index.h"

#include <gmock/gmock.h>

#include "support/scratch_folder.h"
#include "support/wav.h"
#include "voxfit/base/parallel.h"
#include "voxfit/base/text.h"

namespace voxfit {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Texts = std::vector<std::string>;

Texts texts(const Index& index) {
  Texts all;
  for (int64_t example = 0; example < index.size(); ++example) all.push_back(index.text(example));
  return all;
}

std::vector<int64_t> fault_lines(const Index& index) {
  std::vector<int64_t> lines;
  for (const Fault& fault : index.faults()) lines.push_back(fault.line);
  return lines;
}

std::string random_text(Key key, const Texts& parts, int64_t most_parts) {
  std::string text;
  for (int64_t part = key.below(most_parts + 1); part > 0; --part)
    text += parts[key.at(part).below(std::ssize(parts))];
  return text;
}

std::string replaced(std::string text, char letter, const std::string& with) {
  for (size_t at = text.find(letter); at != std::string::npos; at = text.find(letter, at + with.size()))
    text.replace(at, 1, with);
  return text;
}

class Indexing : public ::testing::Test {
 protected:
  Indexing() {
    folder.write("a.wav", wav_bytes(sine_wave(440, 1600)));
    folder.write("my clips/é.wav", wav_bytes(sine_wave(440, 4000), 8000));
  }

  Index open(const std::string& manifest) {
    folder.write("list", manifest);
    return reopen();
  }

  Index reopen() {
    measured = 0;
    return Index::open(folder / "list", 2, [&](RowsMeasured done) { measured = done.rows; });
  }

  ScratchFolder folder;
  int64_t measured = 0;
  const std::string clean = "path\ttext\na.wav\tyes, \"sir\"\nmy clips/é.wav\tcafé\n";
};

TEST_F(Indexing, LengthsAreMeasuredAndPathsAreRelativeToTheManifest) {
  const Index index = open("seconds\tpath\ttext\n99\ta.wav\t\n\n99\tmy clips/é.wav\t no  way\n");
  EXPECT_THAT(texts(index), ElementsAre("", "no way"));
  EXPECT_DOUBLE_EQ(index.seconds(), 0.6);
  EXPECT_EQ(index.length(1).rate, 8000);
  EXPECT_EQ(index.line(1), 4);
  EXPECT_EQ(index.audio_path(1), folder / "my clips/é.wav");
}

TEST_F(Indexing, FilesAsPeopleSaveThemGiveTheSameIndex) {
  const uint64_t expected = open(clean).fingerprint();
  for (const std::string& saved : Texts{
           "\ufeff" + replaced(clean, '\n', "\r\n"), replaced(clean, '\n', "\r"),
           "\n" + replaced(clean, '\n', "\t\t\n \n\t\n"), clean.substr(0, clean.size() - 1), decompose(clean),
           ("\"Text\"\t\tPATH \n\"yes,\n\"\"sir\"\"\"\t0\t\"a.wav\"\ncafé\t\"1\t2\"\t my "
            "clips/é.wav\n\"\"\t\"\"\n"),
           // NOLINTNEXTLINE(bugprone-suspicious-missing-comma)
           "\ufeff{\"path\": \"a.wav\", \"more\": {\"text\": [1]}, \"text\": \"yes, \\\"sir\\\"\"}\r\n\r\n"
           "{\"Text\": \"caf\\u00e9\", \"Path\": \"my clips/e\\u0301.wav\"}"}) {
    const Index index = open(saved);
    EXPECT_EQ(index.fingerprint(), expected) << saved;
    EXPECT_EQ(index.fault_count(), 0) << saved;
  }
}

TEST_F(Indexing, AStrayQuoteNeverSwallowsRows) {
  EXPECT_THAT(texts(open("path\ttext\na.wav\t\"one\n\na.wav\ttwo\"\na.wav\t\"a\" or \"b\"\na.wav\t\"")),
              ElementsAre("\"one", "two\"", "\"a\" or \"b\"", "\""));
}

TEST_F(Indexing, AnyTextSurvivesBeingWrittenInEitherFormat) {
  Texts expected;
  std::string tsv = "text\tpath\n";
  std::string json;
  for (uint64_t row = 0; row < 2000; ++row) {
    const std::string text =
        random_text(Key{1}.at(row), {"a", "한", " ", "\"", ",", "\\", "{", row % 2 == 0 ? "\t" : "\nb"}, 40);
    expected.push_back(normalize_text(text));
    tsv += "\"" + replaced(text, '"', "\"\"") + "\"\ta.wav\r\n";
    const std::string escaped =
        replaced(replaced(replaced(replaced(text, '\\', "\\\\"), '"', "\\\""), '\t', "\\t"), '\n', "\\n");
    json += R"({"path": "a.wav", "text": ")" + escaped + "\"}\n";
  }
  EXPECT_EQ(texts(open(tsv)), expected);
  EXPECT_EQ(texts(open(json)), expected);
}

TEST_F(Indexing, EveryRowIsAnExampleOrAFaultWhateverItHolds) {
  std::string tsv = "path\ttext\n";
  std::string json;
  for (uint64_t row = 0; row < 2000; ++row) {
    const std::string junk =
        random_text(Key{2}.at(row), {"\"", "\"", "\t", "x", "\\", "}", "[", ":", ",", "é"}, 5);
    tsv += "a.wav\t" + junk + "\n";
    json += R"({"path": "a.wav", "text": ")" + junk + "\"}\n";
  }
  for (const std::string& manifest : {tsv, json}) {
    const Index index = open(manifest);
    EXPECT_EQ(index.size() + index.fault_count(), 2000);
  }
}

TEST_F(Indexing, BadRowsBecomeFaultsWithTheirLines) {
  const Index tsv =
      open("path\ttext\nlost.wav\tx\na.wav\na.wav\tx\ty\n\tx\nlist\tx\na.wav\t\"x\ny\na.wav\tgood\n");
  EXPECT_THAT(texts(tsv), ElementsAre("good"));
  ASSERT_THAT(fault_lines(tsv), ElementsAre(2, 3, 4, 5, 6, 7));
  EXPECT_THAT(tsv.faults()[0].message, HasSubstr("lost.wav: no such file"));
  EXPECT_EQ(tsv.faults()[0].file, folder / "list");
  const Index json = open(R"({"path": "a.wav"}
      {"path": "a.wav", "text": null}
      {"path": "a.wav", "text": "x", "text": "y"}
      {"path": "a.wav\u0000", "text": "x"}
      [{"path": "a.wav", "text": "x"}]
      {"deep": )" + std::string(100000, '['));
  ASSERT_THAT(fault_lines(json), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(json.faults()[5].message, HasSubstr("nested deeper"));
}

TEST_F(Indexing, AnUnusableManifestIsRefusedWithTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\n", "list: is empty"},
      {"path\ttext\n", "no rows"},
      {"clip,text\na.wav,x\n", "list:1: found no \"path\""},
      {"path\ttext\tText\n", "more than one \"text\""},
      {clean + "a.wav\tcaf\xe9\n", "list:4: found bytes that are not UTF-8"},
      {clean + std::string(2 << 20, 'x'), "list:4: the line is longer"}};
  for (const auto& bad : cases)
    EXPECT_THAT([&] { open(bad.first); }, ThrowsMessage<InputError>(HasSubstr(bad.second)));
}

TEST_F(Indexing, OnlyAChangedCorpusIsMeasuredAgain) {
  const Index before = open(clean + "late.wav\tlate\n");
  EXPECT_THAT(fault_lines(reopen()), ElementsAre(4));
  EXPECT_EQ(measured, 0);
  folder.write("late.wav", "");
  EXPECT_THAT(reopen().faults().at(0).message, HasSubstr("0 bytes"));
  folder.write("late.wav", wav_bytes(sine_wave(440, 800)));
  EXPECT_EQ(reopen().size(), 3);
  folder.write("a.wav", wav_bytes(sine_wave(440, 1601)));
  EXPECT_EQ(reopen().length(0).samples, 1601);
  EXPECT_EQ(before.length(0).samples, 1600);
}

TEST_F(Indexing, TheFingerprintFollowsTheContentNotThePlace) {
  const uint64_t fingerprint = open("path\ttext\na.wav\tyes\n").fingerprint();
  copy_file(folder / "a.wav", folder / "my clips/b.wav");
  EXPECT_EQ(Index::open(folder.write("my clips/other", "path\ttext\nb.wav\tyes\n"), 1).fingerprint(),
            fingerprint);
  EXPECT_NE(open("path\ttext\na.wav\tyet\n").fingerprint(), fingerprint);
}

TEST_F(Indexing, ADamagedCacheIsRebuilt) {
  const Texts expected = texts(open(clean));
  const std::vector<Path> files(std::filesystem::directory_iterator(cache_folder()), {});
  for (uint64_t trial = 0; trial < 20; ++trial) {
    const Path& file = files[trial % files.size()];
    std::string bytes = read_file(file);
    const int64_t at = Key{3}.at(trial).below(std::ssize(bytes));
    bytes[at] ^= 1;
    write_file(file, trial < 14 ? bytes : bytes.substr(0, at));
    EXPECT_EQ(texts(reopen()), expected);
    EXPECT_EQ(measured, 2);
  }
}

TEST_F(Indexing, AStoppedBuildLeavesNothingBehind) {
  EXPECT_THROW(Index::open(folder.write("list", clean), 2, [](RowsMeasured) { throw Error("stop"); }), Error);
  EXPECT_TRUE(is_empty(cache_folder()));
}

TEST_F(Indexing, BuildersRacingForOneCacheAllGetTheIndex) {
  const Path manifest = folder.write("list", clean);
  for_each_in_parallel(8, 8, [&](int64_t) { EXPECT_EQ(Index::open(manifest, 2).text(1), "café"); });
}

}  // namespace
}  // namespace voxfit
