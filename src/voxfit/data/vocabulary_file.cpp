#include "voxfit/data/vocabulary_file.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/base/units.h"
#include "voxfit/data/json_input.h"
#include "voxfit/data/line_reader.h"
#include "voxfit/data/token_table.h"
#include "voxfit/data/vocabulary.h"

namespace voxfit {
namespace {

constexpr const char* kVersionKey = "voxfit_tokens";
constexpr int kVersion = 1;

// Such as <blank>, [noise] and Kaldi's #0: they say nothing of how text is split.
bool is_special(std::string_view token) {
  return (token.starts_with('<') && token.ends_with('>')) ||
         (token.starts_with('[') && token.ends_with(']')) ||
         (token.starts_with('#') && parse_number(token.substr(1)));
}

Splitting infer_splitting(const Path& file, const std::vector<std::string>& tokens) {
  const auto any = [&](const auto& test) { return std::ranges::any_of(tokens, test); };
  using Token = std::string_view;
  if (any([](Token token) { return token.starts_with("##") && !token.ends_with('#'); })) {
    throw InputError(file.string(), ": holds WordPiece tokens (##), whose rules a list does not give. ",
                     "Set tokens to the model's tokenizer.json.");
  }
  if (any([](Token token) { return token.starts_with(kWordStartMark); })) return Splitting::kWordStarts;
  if (any([](Token token) { return token.ends_with(kContinuationMark) && !token.starts_with('@'); })) {
    return Splitting::kContinuations;
  }
  const bool has_space = any([](Token token) { return token == " " || token == kSpaceToken; });
  const bool has_words =
      any([](Token token) { return !is_special(token) && split_characters(compose(token)).size() > 1; });
  return has_words && !has_space ? Splitting::kWords : Splitting::kCharacters;
}

std::unique_ptr<Tokenizer> plain_vocabulary(const Path& file, std::vector<std::string> tokens) {
  if (tokens.empty()) throw InputError(file.string(), ": holds no tokens. List one token a line.");
  const Splitting splitting = infer_splitting(file, tokens);
  const auto unknown = std::ranges::find_if(tokens, [](const std::string& token) {
    return lower_case(token) == "<unk>" || lower_case(token) == "[unk]";
  });
  const int32_t unknown_id =
      unknown == tokens.end() ? Tokenizer::kUnknown : static_cast<int32_t>(unknown - tokens.begin());
  return std::make_unique<Vocabulary>(std::move(tokens), splitting, unknown_id);
}

struct Entry {
  int64_t line = 0;
  std::string token;
  std::optional<double> number;
};

// `numbered` says whether the entries before had a number, which tells a space and its id from a token of
// digits.
Entry parse_entry(const LineReader& lines, const Line& line, bool numbered) {
  const std::string_view text = trim(line.text);
  const size_t gap = text.find_first_of(" \t");
  if (gap == std::string_view::npos) {
    if (numbered && line.text.starts_with(' ') && parse_number(text))
      return {line.number, " ", parse_number(text)};
    return {line.number, std::string(text), {}};
  }
  const auto number = parse_number(text.substr(gap));
  if (!number) {
    throw InputError(lines.where(line.number), "found ", excerpt(text),
                     ", but a line must hold one token, optionally followed by its id or score.");
  }
  return {line.number, std::string(text.substr(0, gap)), number};
}

std::vector<Entry> read_entries(LineReader& lines) {
  std::vector<Entry> entries;
  std::unordered_set<std::string> seen;
  while (const auto line = lines.next()) {
    const bool numbered = !entries.empty() && entries.front().number;
    if (line->text == " " && !numbered) {
      throw InputError(lines.where(line->number),
                       "found only a space, which may be a token or a blank line. Write ", kSpaceToken,
                       " for the token, or remove the line.");
    }
    if (trim(line->text).empty()) continue;
    const Entry& entry = entries.emplace_back(parse_entry(lines, *line, numbered));
    if (entry.number.has_value() != entries.front().number.has_value()) {
      throw InputError(lines.where(entry.line), "found ", excerpt(line->text), ", but line ",
                       entries.front().line, numbered ? " has a" : " has no",
                       " number after its token. Give one on every line or on none.");
    }
    if (!seen.insert(entry.token).second) {
      throw InputError(lines.where(entry.line), "the token ", excerpt(entry.token),
                       " is listed twice. Remove one.");
    }
  }
  return entries;
}

std::vector<std::string> json_tokens(const nlohmann::json& list) {
  if (!list.is_array())
    throw InputError("the tokens are of type ", list.type_name(), ", but must be an array.");
  std::vector<std::string> tokens;
  for (const auto& token : list) {
    if (!token.is_string())
      throw InputError("token ", tokens.size(), " is of type ", token.type_name(), ", but must be a string.");
    tokens.push_back(token.get<std::string>());
  }
  return tokens;
}

std::unique_ptr<Tokenizer> learned_vocabulary(nlohmann::json& object) {
  if (object[kVersionKey] != kVersion || (object["unit"] != "char" && object["unit"] != "word")) {
    throw InputError("is damaged, or was written by a newer voxfit. Restore the file, or upgrade.");
  }
  return std::make_unique<Vocabulary>(json_tokens(object["tokens"]),
                                      object["unit"] == "char" ? Splitting::kCharacters : Splitting::kWords);
}

}  // namespace

std::string learned_vocabulary_json(const std::string& unit, const std::vector<std::string>& tokens) {
  return nlohmann::ordered_json{{kVersionKey, kVersion}, {"unit", unit}, {"tokens", tokens}}.dump(1) + "\n";
}

std::unique_ptr<Tokenizer> read_text_vocabulary(const Path& file) {
  if (auto tokens = read_token_table(file)) return plain_vocabulary(file, std::move(*tokens));
  LineReader lines(file);
  std::vector<Entry> entries = read_entries(lines);
  // Scores are logarithms of probabilities or negated ranks, so a positive number means ids.
  const bool has_ids = std::ranges::any_of(entries, [](const Entry& entry) { return entry.number > 0; });
  if (has_ids) std::ranges::stable_sort(entries, {}, &Entry::number);
  std::vector<std::string> tokens;
  for (Entry& entry : entries) {
    if (has_ids && entry.number != static_cast<double>(tokens.size())) {
      throw InputError(lines.where(entry.line), excerpt(entry.token), " has the id ",
                       entry.number.value_or(0), " where ", tokens.size(),
                       " is needed: ids must run from 0, without gaps or repeats. Renumber them, or remove "
                       "the numbers to use the order of the lines.");
    }
    tokens.push_back(std::move(entry.token));
  }
  return plain_vocabulary(file, std::move(tokens));
}

std::unique_ptr<Tokenizer> read_json_vocabulary(const Path& file) {
  const std::string text = read_file(file);
  std::vector<std::string> tokens;
  try {
    bool has_model = false;
    auto json = parse_json(text, [&](const std::string& key) {
      has_model |= key == "model";
      return key == kVersionKey || key == "unit" || key == "tokens";
    });
    if (json.contains(kVersionKey)) return learned_vocabulary(json);
    if (has_model) return nullptr;
    if (!json.is_array())
      throw InputError(
          "is neither an array of tokens nor a Hugging Face tokenizer.json. Set tokens to one of those.");
    tokens = json_tokens(json);
  } catch (const InputError& error) {
    throw InputError(file.string(), ": ", error.what());
  }
  return plain_vocabulary(file, std::move(tokens));
}

}  // namespace voxfit
