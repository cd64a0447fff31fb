// Random corpora, written in every format and saved in every way, must read back as they were.

#include <zlib.h>

#include <iomanip>
#include <map>
#include <nlohmann/json.hpp>

#include "support/corpus.h"
#include "voxfit/base/text.h"

namespace voxfit {
namespace {

using Object = nlohmann::json;
using Files = std::map<std::string, std::string>;

struct Utterance {
  std::string id, path, speaker, text;
  int64_t samples;
};
using Corpus = std::vector<Utterance>;

template <class Write>
std::string lines_of(const Corpus& corpus, const Write& write) {
  std::string lines;
  for (const Utterance& row : corpus) lines += write(row) + "\n";
  return lines;
}

std::string in_quotes(const std::string& text) { return concat(std::quoted(text, '"', '"')); }

Files table(const Corpus& corpus, const std::string& name, const std::string& header,
            const std::string& gap) {
  return {{name, header + lines_of(corpus, [&](const Utterance& row) {
                   return in_quotes(row.text) + gap + row.path + gap + row.speaker;
                 })}};
}

Files json_lines(const Corpus& corpus, const char* path, const char* text) {
  return {{"list", lines_of(corpus, [&](const Utterance& row) {
             return Object{{path, row.path}, {text, row.text}, {"speaker", row.speaker}}.dump(
                 -1, ' ', row.samples % 2 == 0);
           })}};
}

Files lhotse(const Corpus& corpus) {
  return {{"list", lines_of(corpus, [](const Utterance& row) {
             const double seconds = static_cast<double>(row.samples) / 16000;
             const Object source{{"type", "file"}, {"channels", {0}}, {"source", row.path}};
             const Object supervision{
                 {"start", 0}, {"duration", seconds}, {"text", row.text}, {"speaker", row.speaker}};
             return Object{{"start", 0},
                           {"duration", seconds},
                           {"supervisions", {supervision}},
                           {"recording", {{"sources", {source}}}}}
                 .dump();
           })}};
}

Files kaldi(const Corpus& corpus, bool segments) {
  const Corpus reversed(corpus.rbegin(), corpus.rend());
  const std::string prefix = segments ? "r" : "";
  Files files{
      {"wav.scp", lines_of(corpus, [&](const Utterance& row) { return prefix + row.id + " " + row.path; })},
      {"text", lines_of(reversed, [](const Utterance& row) { return row.id + "\t" + row.text; })},
      {"utt2spk", lines_of(reversed, [](const Utterance& row) { return row.id + "  " + row.speaker; })}};
  if (segments)
    files["segments"] =
        lines_of(corpus, [](const Utterance& row) { return row.id + " r" + row.id + " 0 -1"; });
  return files;
}

// Each is a corpus of the files given and the audio. It is opened by its file "list", if it has one.
std::vector<Files> every_format(const Corpus& corpus) {
  Files beside;
  for (const Utterance& row : corpus) beside[Path(row.path).replace_extension(".txt")] = row.text + "\n";
  Files librispeech;
  for (const Utterance& row : corpus)
    librispeech[row.speaker + "/x.trans.txt"] += row.id + " " + row.text + "\n";
  Files list_of_lists{{"list", "rows.jsonl\n"},
                      {"rows.jsonl", json_lines(corpus, "source", "target")["list"]}};
  return {table(corpus, "list", "Text\tPATH\tspeaker\n", "\t"),
          table(corpus, "list", "My audio, text included\nTranscript, Audio Path, Speaker ID\n", ", "),
          table(corpus, "list", "sep=;\nsentence;wav;spk\n", ";"),
          table(corpus, "metadata.csv", "transcription,file_name,speaker\n", ","),
          json_lines(corpus, "audio_filepath", "text"),
          list_of_lists,
          lhotse(corpus),
          kaldi(corpus, false),
          kaldi(corpus, true),
          beside,
          librispeech};
}

// As one editor or another would leave it.
std::string saved(const std::string& text, Key way) {
  const std::array<std::string, 4> endings{"\n", "\r\n", "\r", "\n \n\n"};
  std::string bytes = way.at(0).below(2) == 0 ? "\ufeff" : "";
  for (const char letter : way.at(1).below(2) == 0 ? decompose(text) : text)
    bytes += letter == '\n' ? endings[way.at(2).below(4)] : std::string(1, letter);
  if (way.at(3).below(2) == 0) bytes.pop_back();
  return bytes;
}

void write_gzipped(const Path& path, const std::string& bytes) {
  gzFile file = gzopen(path.c_str(), "wb");
  gzfwrite(bytes.data(), 1, bytes.size(), file);
  gzclose(file);
}

// In the order in which a folder is read.
Corpus random_corpus(Key key) {
  const std::vector<std::string> letters{"a", "é", "한", "你", " ",  "\"", ",",
                                         ";", "|", "\\", "{",  "\t", "=",  "#"};
  Corpus corpus;
  for (uint64_t row = 0; row < 6; ++row) {
    const std::string speaker = row < 3 ? "ann" : "zoë";
    const std::string id = concat(speaker, "-", row);
    std::string text;
    for (int64_t at = key.at(row).below(12); at > 0; --at)
      text += letters[key.at(row).at(at).below(std::ssize(letters))];
    corpus.push_back(
        {id, concat(speaker, "/", id, ".wav"), speaker, text, 1 + key.at(row).named("length").below(999)});
  }
  return corpus;
}

using RoundTrip = CorpusTest;

TEST_F(RoundTrip, EveryFormatSavedInAnyWayGivesTheSameExamples) {
  for (uint64_t trial = 0; trial < 8; ++trial) {
    const Corpus corpus = random_corpus({trial});
    const Path root = folder / concat("my corpus ", trial);
    for (const Utterance& row : corpus) folder.write(root / row.path, wav_bytes(sine_wave(440, row.samples)));
    uint64_t format = 0;
    for (const Files& files : every_format(corpus)) {
      const Key way = Key{trial}.at(++format);
      for (const auto& [name, text] : files) {
        folder.write(root / name, saved(text, way));
        if (trial % 4 == 0) write_gzipped(root / name, saved(text, way));
      }
      const Index index = open(files.contains("list") ? root / "list" : root);
      ASSERT_EQ(index.size(), std::ssize(corpus)) << files.begin()->second;
      EXPECT_EQ(index.fault_count(), 0);
      for (int64_t at = 0; at < index.size(); ++at) {
        EXPECT_EQ(concat(index.length(at).samples, index.speaker(at), "|", index.text(at)),
                  concat(corpus[at].samples, corpus[at].speaker, "|", normalize_text(corpus[at].text)))
            << "format " << format;
      }
      for (const auto& [name, text] : files) remove(root / name);
    }
  }
}

TEST_F(RoundTrip, AGzippedListThatIsCutShortIsRefused) {
  write_gzipped("list.gz", "path\ttext\na.wav\tyes\nb.wav\tno\n");
  std::filesystem::resize_file("list.gz", file_size(folder / "list.gz") - 10);
  EXPECT_THAT([] { open("list.gz"); }, refusal("cut short"));
}

TEST_F(RoundTrip, InACommaSeparatedTableACellMayHoldALineBreakButNeverARow) {
  folder.write("list", "path,text\na.wav,\"one, two\nthree, four\"\na.wav,\"five\nb.wav,six\"\n");
  EXPECT_THAT(rows(open("list")), ::testing::ElementsAre("a.wav|1600||one, two three, four",
                                                         "a.wav|1600||\"five", "b.wav|3200||six\""));
}

}  // namespace
}  // namespace voxfit
