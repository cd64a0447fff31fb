#include "voxfit/models/paraformer/tokens.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/line_reader.h"

namespace voxfit {

namespace {

constexpr const char* kVersionKey = "voxfit_paraformer_tokens";
constexpr int kVersion = 1;
constexpr std::array kSpecialTokens{"<blank>", "<s>", "</s>"};
constexpr const char* kUnknownToken = "<unk>";

bool is_special(std::string_view token) {
  return token.size() > 2 && token.starts_with('<') && token.ends_with('>');
}

// Chinese and Japanese characters stand alone. Of any other run of letters, the whole or each one is a token.
void add_tokens_of(std::string_view word, bool whole, std::set<std::string>& tokens) {
  std::vector<std::string_view> run;
  const auto end_run = [&] {
    if (whole && !run.empty()) tokens.emplace(run.front().begin(), run.back().end());
    for (size_t at = 0; !whole && at < run.size(); ++at) {
      tokens.emplace(run[at]);
      tokens.insert(std::string(run[at]).append(kContinuationMark));
    }
    run.clear();
  };
  for (const std::string_view character : split_characters(word)) {
    if (is_unspaced_script(character)) {
      end_run();
      tokens.emplace(character);
    } else {
      run.push_back(character);
    }
  }
  end_run();
}

std::vector<std::string> learned_tokens(const std::string& unit, const Index& training) {
  if (unit != "char" && unit != "word")
    throw InputError("tokens is ", excerpt(unit),
                     ", but a Paraformer takes char, word or the file of a list of tokens.");
  std::set<std::string> found;
  for (int64_t example = 0; example < training.size(); ++example) {
    const std::string text = training.text(example);
    for (const std::string_view word : split_words(text)) add_tokens_of(word, unit == "word", found);
  }
  found.erase(kUnknownToken);
  std::vector<std::string> tokens(found.begin(), found.end());
  tokens.emplace_back(kUnknownToken);
  return tokens;
}

std::vector<std::string> listed_tokens(const Path& file) {
  const std::unique_ptr<Tokenizer> tokenizer = open_tokenizer(file, {});
  return dynamic_cast<const Vocabulary&>(*tokenizer).tokens();
}

std::string read_dictionary(const Path& file) {
  std::string lines;
  LineReader reader(file);
  while (const std::optional<Line> line = reader.next_filled()) lines += normalize_text(line->text) + '\n';
  return lines;
}

}  // namespace

Path ParaformerTokens::file_for(const std::string& tokens, const Path& dictionary, const Index* training) {
  const bool learned = is_learned(tokens);
  std::vector<std::string> list =
      learned ? learned_tokens(tokens, *training) : listed_tokens(named_tokenizer_file(tokens));
  if (learned || list.size() < kSpecialTokens.size() ||
      !std::all_of(list.begin(), list.begin() + kSpecialTokens.size(), is_special)) {
    for (const char* special : kSpecialTokens) std::erase(list, special);
    list.insert(list.begin(), kSpecialTokens.begin(), kSpecialTokens.end());
  }
  const nlohmann::ordered_json content{{kVersionKey, kVersion},
                                       {"tokens", list},
                                       {"dictionary", dictionary.empty() ? "" : read_dictionary(dictionary)}};
  return cached_file(content.dump(1) + "\n", ".json");
}

ParaformerTokens::ParaformerTokens(const Path& file) {
  auto content = nlohmann::json::parse(read_file(file), nullptr, false);
  if (!content.is_object() || content[kVersionKey] != kVersion)
    throw InputError(file.string(),
                     ": is damaged, or was written by a newer voxfit. Restore the file, or upgrade.");
  tokens_ = content["tokens"].get<std::vector<std::string>>();
  dictionary_ = std::move(content["dictionary"].get_ref<std::string&>());

  for (std::string_view rest = dictionary_; !rest.empty(); rest.remove_prefix(rest.find('\n') + 1)) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    const size_t gap = std::min(line.find(' '), line.size());
    pieces_of_[line.substr(0, gap)] = trim(line.substr(gap));
  }
  for (int32_t id = 0; id < size(); ++id) ids_.emplace(tokens_[id], id);
  if (const auto found = ids_.find(kUnknownToken); found != ids_.end()) unknown_ = found->second;
  ignores_case_ = !dictionary_.empty() || std::ranges::all_of(tokens_, [](const std::string& token) {
    return is_special(token) || token == lower_case(token);
  });
  const bool has_pieces = std::ranges::any_of(tokens_, [](const std::string& token) {
    return !is_special(token) && split_characters(token).size() > 1;
  });
  longest_match_.emplace(tokens_, has_pieces ? Splitting::kContinuations : Splitting::kCharacters, unknown_);
}

bool ParaformerTokens::append_from_dictionary(std::string_view word, std::vector<int32_t>& ids) const {
  const auto entry = pieces_of_.find(word);
  if (entry == pieces_of_.end()) return false;
  for (const std::string_view piece : split_words(entry->second)) {
    const auto id = ids_.find(piece);
    ids.push_back(id == ids_.end() ? unknown_ : id->second);
  }
  return true;
}

std::vector<int32_t> ParaformerTokens::encode(std::string_view text) const {
  const std::string spelled = ignores_case_ ? lower_case(text) : std::string(text);
  if (dictionary_.empty()) return longest_match_->encode(spelled);
  std::vector<int32_t> ids;
  // A token that was added to the list need not be in the dictionary too.
  const auto append = [&](std::string_view word) {
    if (append_from_dictionary(word, ids)) return true;
    if (ids_.contains(word)) ids.push_back(ids_.at(word));
    return ids_.contains(word);
  };
  for (const std::string_view word : split_words(spelled)) {
    if (append(word)) continue;
    for (const std::string_view character : split_characters(word)) {
      if (!append(character)) ids.push_back(unknown_);
    }
  }
  return ids;
}

std::string ParaformerTokens::decode(std::span<const int32_t> ids) const {
  return longest_match_->decode(ids);
}

void ParaformerTokens::export_to(const Path& folder) const {
  write_file(folder / "tokens.json", nlohmann::json(tokens_).dump(1) + "\n");
  // FunASR finds tokens only through the dictionary, where the last entry of a word counts.
  std::string lines;
  for (const std::string& token : tokens_) {
    if (!is_special(token) && !token.ends_with(kContinuationMark) &&
        !pieces_of_.contains(lower_case(token)) && token != " ")
      lines += concat(lower_case(token), " ", token, "\n");
  }
  write_file(folder / "seg_dict", lines + dictionary_);
}

}  // namespace voxfit
