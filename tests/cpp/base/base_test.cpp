#include <gmock/gmock.h>
#include <sys/stat.h>

#include <atomic>
#include <nlohmann/json.hpp>

#include "support/scratch_folder.h"
#include "voxfit/base/parallel.h"
#include "voxfit/base/settings.h"
#include "voxfit/base/text.h"
#include "voxfit/base/units.h"

namespace voxfit {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

int64_t files_in(const Path& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

TEST(Settings, TypedJsonAndCommandLineTextResolveAlike) {
  for (
      const char* given :
      {R"({"a": {"count": 100000, "rate": 0.002}, "on": true, "list": [0.9, 1.1], "batch": 32, "kind": null})",
       R"({"a.count": "1e5", "a.rate": "2e-3", "on": "True", "list": "0.9,1.1", "batch": "32"})",
       R"({"a.count": "100000", "a.rate": "0.002", "on": "yes", "list": "[0.9, 1.1]", "batch": "32", "a": null})"}) {
    Settings settings(Json::parse(given));
    settings.integer("a.count", 1, 0);
    settings.number("a.rate", 1, 0);
    settings.flag("on", false);
    settings.numbers("list", {1}, 0, 2);
    settings.text("batch");
    settings.choice("kind", {"first", "second"});
    settings.reject_unknown();
    EXPECT_EQ(settings.resolved().dump(),
              R"({"a.count":100000,"a.rate":0.002,"on":true,"list":[0.9,1.1],"batch":"32","kind":"first"})");
  }
}

TEST(Settings, AWrongValueNamesTheKeyTheValueAndWhatIsAllowed) {
  for (const char* value : {"2.5", "11", "-1", "3x", "nan", "1e99"}) {
    Settings settings(Json{{"layers", value}});
    EXPECT_THAT(
        [&] { settings.integer("layers", 1, 0, 10); },
        ThrowsMessage<InputError>(AllOf(HasSubstr("layers"), HasSubstr(value), HasSubstr("0 to 10"))));
  }
  Settings settings(Json::parse(R"({"list": [], "word": "maybe"})"));
  EXPECT_THROW(settings.numbers("list", {1}, 0, 2), InputError);
  EXPECT_THROW(settings.text("list"), InputError);
  EXPECT_THROW(settings.flag("word", true), InputError);
  EXPECT_THROW(settings.choice("word", {"a", "b"}), InputError);
}

TEST(Settings, AnUnknownKeySuggestsTheNearest) {
  Settings settings(Json::parse(R"({"model.widht": 3, "lr": 1})"));
  for (const char* key : {"out", "model.width", "model.depth", "optimizer.lr"}) settings.text(key);
  EXPECT_THAT([&] { settings.reject_unknown(); },
              ThrowsMessage<InputError>(AllOf(HasSubstr("model.width"), HasSubstr("optimizer.lr"))));
}

TEST(Units, BytesReadInBinaryAndDecimalUnits) {
  EXPECT_EQ(parse_bytes("8GiB"), 8 * kGiB);
  EXPECT_EQ(parse_bytes("16g"), 16 * kGiB);
  EXPECT_EQ(parse_bytes(" 1.5 GB"), 1'500'000'000);
  EXPECT_EQ(parse_bytes("4096"), 4096);
  for (const char* text : {"", "GiB", "0", "-1GiB", "90%", "1,5GiB", "inf", "1e30", "8GiBs"}) {
    EXPECT_EQ(parse_bytes(text), std::nullopt) << text;
  }
}

TEST(Units, AmountsPrintInAFittingUnit) {
  EXPECT_EQ(format_bytes(12 * kKiB), "12 KiB");
  EXPECT_EQ(format_bytes(640 * kMiB), "640 MiB");
  EXPECT_EQ(format_bytes(1536 * kMiB), "1.50 GiB");
  EXPECT_EQ(format_seconds(3.2), "3.2 s");
  EXPECT_EQ(format_seconds(42 * 60), "42 min");
  EXPECT_EQ(format_seconds(9.5 * 3600), "9.5 h");
}

TEST(Text, NormalisingComposesLettersAndCollapsesWhiteSpace) {
  EXPECT_EQ(normalize_text("\t cafe\u0301\u00a0\u3000\u1112\u1161\u11ab\r\n"), "café 한");
  EXPECT_THROW(normalize_text("caf\xe9"), InputError);
  EXPECT_THAT(split_words("é bc"), ElementsAre("é", "bc"));
  EXPECT_THAT(split_characters("é 한"), ElementsAre("é", " ", "한"));
}

TEST(AtomicFile, TheOldContentStaysUntilCommit) {
  const ScratchFolder folder;
  const Path path = folder.write("file", "old");
  AtomicFile(path).write("abandoned");
  EXPECT_EQ(files_in(folder.path()), 1);
  AtomicFile file(path);
  file.write("new");
  EXPECT_EQ(read_file(path), "old");
  file.commit();
  EXPECT_EQ(read_file(path), "new");
}

TEST(AtomicFile, OnlyLeftoversAreRemoved) {
  const ScratchFolder folder;
  const AtomicFile unfinished(folder.write("file", "kept"));
  AtomicFile::remove_leftovers(folder.path());
  EXPECT_EQ(files_in(folder.path()), 1);
  EXPECT_EQ(read_file(folder / "file"), "kept");
}

TEST(Files, WhatCannotBeUsedIsRefusedByName) {
  const ScratchFolder folder;
  ASSERT_EQ(::mkfifo((folder / "fifo").c_str(), 0600), 0);
  EXPECT_THAT([&] { read_file(folder / "fifo"); }, ThrowsMessage<InputError>(HasSubstr("fifo: is a pipe")));
  EXPECT_THAT([&] { read_file(folder.path()); }, ThrowsMessage<InputError>(HasSubstr("is a folder")));
  EXPECT_THAT([&] { read_file(folder / "x"); }, ThrowsMessage<InputError>(HasSubstr("x: no such file")));
  EXPECT_THAT([&] { write_file(folder / "x/y", ""); }, ThrowsMessage<Error>(HasSubstr("x/y: cannot write")));
}

TEST(Files, KernelFilesThatStateNoSizeAreReadWhole) {
  EXPECT_THAT(read_file("/proc/self/status"), HasSubstr("VmRSS"));
}

TEST(Parallel, EveryItemRunsOnceAndErrorsReachTheCaller) {
  std::atomic<int64_t> sum = 0;
  for_each_in_parallel(100, 4, [&](int64_t item) { sum += item; });
  EXPECT_EQ(sum, 4950);
  EXPECT_THROW(for_each_in_parallel(100, 4, [](int64_t item) { require(item != 50, "stop"); }),
               std::logic_error);
}

}  // namespace
}  // namespace voxfit
