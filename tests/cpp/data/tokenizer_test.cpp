#include <gmock/gmock.h>

#include "support/scratch_folder.h"
#include "support/wav.h"
#include "voxfit/data/labels.h"

namespace voxfit {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Ids = std::vector<int32_t>;

// Stands in for a library: ten ids, and a text's length as its only token.
class LengthTokenizer final : public Tokenizer {
 public:
  int64_t size() const override { return 10; }
  Ids encode(std::string_view text) const override { return {static_cast<int32_t>(text.size())}; }
  std::string decode(std::span<const int32_t>) const override { return ""; }
};

class Tokens : public ::testing::Test {
 protected:
  Index corpus(const std::vector<std::string>& texts) const {
    folder.write("a.wav", wav_bytes(sine_wave(440, 800)));
    std::string manifest = "path\ttext\n";
    for (const std::string& text : texts) manifest += "a.wav\t" + text + "\n";
    return Index::open(folder.write("list.tsv", manifest), 1);
  }

  std::unique_ptr<Tokenizer> open(const std::string& content, const Path& name = "tokens.txt") const {
    return open_tokenizer(folder.write(name, content), {});
  }

  static void expect_round_trip(const Tokenizer& tokenizer, const std::string& text, const Ids& ids) {
    EXPECT_EQ(tokenizer.encode(text), ids) << text;
    EXPECT_EQ(tokenizer.decode(ids), text);
  }

  ScratchFolder folder;
};

TEST_F(Tokens, LearnedTokensAreSortedAndHaveNoUnknown) {
  const Index index = corpus({"é b", "", "ab b"});
  const auto characters = open_tokenizer(tokenizer_file("char", index, {}), {});
  EXPECT_EQ(characters->size(), 4);
  expect_round_trip(*characters, "ab é", {1, 2, 0, 3});
  const auto words = open_tokenizer(tokenizer_file("word", index, {}), {});
  expect_round_trip(*words, "é ab", {2, 0});
  EXPECT_THAT(words->encode("b a"), ElementsAre(1, Tokenizer::kUnknown));
  EXPECT_EQ(words->decode(Ids{1, 3, -1, 1}), "b b");
}

TEST_F(Tokens, TheFirstVersionOfTheLearnedFormatStaysReadable) {
  expect_round_trip(*open(R"({"voxfit_tokens": 1, "unit": "word", "tokens": ["1", "2"]})", "tokens.json"),
                    "2 1", {1, 0});
  EXPECT_THAT([&] { open(R"({"voxfit_tokens": 2})", "tokens.json"); },
              ThrowsMessage<InputError>(HasSubstr("newer")));
}

TEST_F(Tokens, BpeIsLearnedOnceAndItsFileIsRestored) {
  int calls = 0;
  TokenizerLibraries libraries;
  libraries.learn_bpe = [&](const Path& text, int64_t pieces, const Path& model) {
    write_file(model, concat(++calls, " ", pieces, " ", read_file(text)));
  };
  const Index index = corpus({"one", "", "two"});
  write_file(tokenizer_file("bpe:50", index, libraries), "damaged");
  const Path file = tokenizer_file("bpe:50", index, libraries);
  EXPECT_EQ(file.extension(), ".model");
  EXPECT_EQ(read_file(file), "1 50 one\ntwo\n");
}

TEST_F(Tokens, ASettingThatCannotWorkIsRefused) {
  const Index index = corpus({"one"});
  for (const char* tokens : {"", "chars", "bpe:", "bpe:0", "bpe:2.5", "bpe:50"}) {
    EXPECT_THROW(tokenizer_file(tokens, index, {}), InputError) << tokens;
  }
  EXPECT_THROW(tokenizer_file(folder.path(), index, {}), InputError);
  EXPECT_THROW(tokenizer_file("char", corpus({""}), {}), InputError);
}

TEST_F(Tokens, LibraryFormatsGoToTheLibrary) {
  TokenizerLibraries libraries;
  libraries.open = [](const Path&) { return std::make_unique<LengthTokenizer>(); };
  for (const char* name : {"hub/tokenizer.json", "pieces/bpe.model"}) {
    const Path file = folder.write(name, R"({"version": "1.0", "model": {"vocab": {"a": 0}}})");
    EXPECT_EQ(tokenizer_file(file.parent_path(), corpus({"one"}), libraries), file);
    EXPECT_EQ(open_tokenizer(file, libraries)->size(), 10);
    EXPECT_THROW(open_tokenizer(file, {}), InputError);
  }
}

TEST_F(Tokens, AVocabularysTokensDecideHowTextIsSplit) {
  expect_round_trip(*open("<blank>\n<space>\na\nb\n[noise]\n"), "ab [noise]", {2, 3, 1, 4});
  expect_round_trip(*open("a 0\n  1\n"), "a a", {0, 1, 0});
  expect_round_trip(*open("<blank>\nyes\nno\n"), "no yes", {2, 1});
  expect_round_trip(*open("▁\n▁he\n▁h\nllo\nl\no\n"), "hello lo", {1, 3, 0, 4, 5});
  expect_round_trip(*open("he@@\nllo\nhe\n你\n好\n"), "hello 你好 he", {0, 1, 3, 4, 2});
  EXPECT_THAT(open("你\n好\n<unk>\n")->encode("你 好吗"), ElementsAre(0, 1, 2));
}

TEST_F(Tokens, EveryWayOfWritingAVocabularyGivesTheSameIds) {
  for (const char* content : {"<unk>\nété\n7\n", "\ufeff<unk>\r\n\r\ne\u0301te\u0301 \r\n7",
                              "7 2\n<unk> 0\nété\t1\n", "<unk>\t0\nété\t-0\n7\t-3.5\n"}) {
    EXPECT_THAT(open(content)->encode("7 été x"), ElementsAre(2, 1, 0)) << content;
  }
  EXPECT_THAT(open("\ufeff[\"<unk>\", \"été\", \"7\"]", "tokens.json")->encode("7 été x"),
              ElementsAre(2, 1, 0));
}

TEST_F(Tokens, AnAmbiguousVocabularyIsRefusedWithTheLine) {
  for (const char* content :
       {"a\na\n", "a 0\nb 2\n", "a 0\nb\n", "a\nnew york\n", "a\n \nb\n", "a\n\xff\n"}) {
    EXPECT_THAT([&] { open(content); }, ThrowsMessage<InputError>(HasSubstr("tokens.txt:2: "))) << content;
  }
  EXPECT_THROW(open("play\n##ing\n"), InputError);
  for (const char* content : {"[]", "[1]", "[\"a\"", R"({"a": 0})"}) {
    EXPECT_THAT([&] { open(content, "v.json"); }, ThrowsMessage<InputError>(HasSubstr("v.json: ")))
        << content;
  }
}

TEST_F(Tokens, LabelsCountKnownRepeatedAndUnknownTokens) {
  const Index index = corpus({"aab?b", ""});
  const Path file = folder.write("tokens.txt", "a\nb\n");
  const Labels labels = Labels::open(index, file, *open_tokenizer(file, {}));
  EXPECT_THAT(labels.ids(0), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT((std::vector{labels.count(0), labels.repeats(0), labels.unknown(0), labels.count(1)}),
              ElementsAre(4, 2, 1, 0));
  EXPECT_THAT(labels.ids(1), ElementsAre());
}

TEST_F(Tokens, LabelsAreCachedUnderTheTokenizersContent) {
  const Index index = corpus({"abb"});
  const Path file = folder / "tokens.txt";
  Labels::open(index, file, *open("a\nb\n"));
  EXPECT_THAT(Labels::open(index, file, LengthTokenizer()).ids(0), ElementsAre(0, 1, 1));
  EXPECT_THAT(Labels::open(index, file, *open("b\na\n")).ids(0), ElementsAre(1, 0, 0));
}

TEST_F(Tokens, AnIdOutsideTheTokenizersSizeIsRefusedWithTheLine) {
  EXPECT_THAT(
      [&] { Labels::open(corpus({"fits", "ten letter"}), folder.write("x.model", "x"), LengthTokenizer()); },
      ThrowsMessage<InputError>(HasSubstr("list.tsv:3: ")));
}

}  // namespace
}  // namespace voxfit
