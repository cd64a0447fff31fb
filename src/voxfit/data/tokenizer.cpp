#include "voxfit/data/tokenizer.h"

#include <cmath>
#include <set>
#include <system_error>

#include "voxfit/base/digest.h"
#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/base/units.h"
#include "voxfit/data/cache_table.h"
#include "voxfit/data/vocabulary_file.h"

namespace voxfit {
namespace {

constexpr std::string_view kBpePrefix = "bpe:";
constexpr int64_t kMostPieces = 1'000'000;
constexpr int64_t kLargestFile = 256 * kMiB;

void for_each_text(const Index& training, const std::function<void(const std::string&)>& use) {
  bool found = false;
  for (int64_t example = 0; example < training.size(); ++example) {
    const std::string text = training.text(example);
    if (text.empty()) continue;
    found = true;
    use(text);
  }
  if (!found)
    throw InputError(training.manifest(), ": has no text to learn tokens from. Fill in the transcripts.");
}

// Ids follow the order of code points, so they do not depend on the order of the rows.
std::string learn_vocabulary(const std::string& unit, const Index& training) {
  std::set<std::string, std::less<>> tokens;
  for_each_text(training, [&](const std::string& text) {
    for (const std::string_view token : unit == "char" ? split_characters(text) : split_words(text)) {
      if (!tokens.contains(token)) tokens.emplace(token);
    }
  });
  return learned_vocabulary_json(unit, {tokens.begin(), tokens.end()});
}

std::string learn_bpe(const std::string& tokens, const Index& training, const TokenizerLibraries& libraries) {
  const int64_t pieces = bpe_pieces(tokens);
  if (!libraries.learn_bpe) {
    throw InputError("tokens=", tokens,
                     " needs SentencePiece, which this program lacks. Use char, word or a vocabulary.");
  }
  // Neither is committed: they are scratch files that remove themselves.
  AtomicFile sentences(cache_folder() / "sentences");
  const AtomicFile model(cache_folder() / "model");
  for_each_text(training, [&](const std::string& text) { sentences.write(text + '\n'); });
  libraries.learn_bpe(sentences.temporary(), pieces, model.temporary());
  std::string content = read_file(model.temporary());
  require(!content.empty(), "learn_bpe wrote nothing to ", model.temporary());
  return content;
}

// The table has a checksum, so it is the master copy; the plain file beside it is restored from it.
Path learned_file(const std::string& tokens, const Index& training, const TokenizerLibraries& libraries) {
  const bool bpe = tokens.starts_with(kBpePrefix);
  const Key name = digest({training.fingerprint()}, tokens);
  const Path table_path = cache_path(name, ".tokens");
  auto table = CacheTable::open(table_path);
  if (!table) {
    CacheTable::Writer writer(table_path);
    writer.add('\0', bpe ? learn_bpe(tokens, training, libraries) : learn_vocabulary(tokens, training));
    table = writer.finish({});
  }
  return cached_file(table->payload(0), bpe ? ".model" : ".json");
}

Path file_in_folder(const Path& folder) {
  std::error_code ignored;
  if (exists(folder / "tokenizer.json", ignored)) return folder / "tokenizer.json";
  std::vector<Path> models;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".model") models.push_back(entry.path());
  }
  if (models.size() == 1) return models.front();
  throw InputError(folder.string(), ": holds no tokenizer.json and ", models.size(),
                   " .model files. Set tokens to the tokenizer's or the vocabulary's own file.");
}

}  // namespace

bool is_learned(const std::string& tokens) {
  return tokens == "char" || tokens == "word" || tokens.starts_with(kBpePrefix);
}

int64_t bpe_pieces(const std::string& tokens) {
  const double pieces = parse_number(tokens.substr(kBpePrefix.size())).value_or(0);
  if (pieces < 1 || pieces > kMostPieces || pieces != std::floor(pieces)) {
    throw InputError("tokens is ", excerpt(tokens), ", but bpe needs from 1 to ", kMostPieces,
                     " pieces, as in bpe:500.");
  }
  return static_cast<int64_t>(pieces);
}

Path tokenizer_file(const std::string& tokens, const Index& training, const TokenizerLibraries& libraries) {
  return is_learned(tokens) ? learned_file(tokens, training, libraries) : named_tokenizer_file(tokens);
}

Path named_tokenizer_file(const std::string& tokens) {
  std::error_code ignored;
  if (!std::filesystem::exists(tokens, ignored)) {
    throw InputError(
        "tokens is \"", tokens,
        "\", but must be char, word, bpe:N, or the path of a vocabulary or tokenizer that exists.");
  }
  return std::filesystem::is_directory(tokens, ignored) ? file_in_folder(tokens) : Path(tokens);
}

std::unique_ptr<Tokenizer> open_tokenizer(const Path& file, const TokenizerLibraries& libraries) {
  if (const int64_t size = InputFile(file).size(); size > kLargestFile) {
    throw InputError(file.string(), ": has ", format_bytes(size), ", over the limit of ",
                     format_bytes(kLargestFile), " for a tokenizer. Check that it is the right file.");
  }
  const std::string extension = lower_case(file.extension().string());
  if (extension != ".model") {
    auto vocabulary = extension == ".json" ? read_json_vocabulary(file) : read_text_vocabulary(file);
    if (vocabulary) return vocabulary;
  }
  if (!libraries.open) {
    throw InputError(file.string(), ": needs ",
                     extension == ".model" ? "SentencePiece" : "Hugging Face tokenizers",
                     ", which this program lacks. Use the voxfit command, or a plain vocabulary.");
  }
  return libraries.open(file);
}

std::vector<int32_t> Tokenizer::encode_documents(const std::vector<std::string>& texts) const {
  std::vector<int32_t> ids;
  for (const std::string& text : texts) std::ranges::copy(encode(text), std::back_inserter(ids));
  return ids;
}

Path cached_file(const std::string& content, std::string_view extension) {
  Path file = cache_path(digest({}, content), extension);
  if (!exists(file) || read_file(file) != content) write_file(file, content);
  return file;
}

}  // namespace voxfit
