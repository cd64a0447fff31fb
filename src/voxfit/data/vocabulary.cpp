#include "voxfit/data/vocabulary.h"

#include <algorithm>
#include <utility>

#include "voxfit/base/text.h"

namespace voxfit {

Vocabulary::Vocabulary(std::vector<std::string> tokens, Splitting splitting, int32_t unknown)
    : tokens_(std::move(tokens)), splitting_(splitting), unknown_(unknown) {
  for (int32_t id = 0; id < std::ssize(tokens_); ++id) {
    std::string& token = tokens_[id];
    const std::string composed =
        splitting == Splitting::kCharacters && token == kSpaceToken ? " " : compose(token);
    // Of two tokens that differ only in Unicode form, texts use the composed one.
    if (composed == token || !ids_.contains(composed)) ids_[composed] = id;
    token = composed;
    longest_token_ = std::max(longest_token_, token.size());
  }
}

int32_t Vocabulary::id_of(const std::string& token) const {
  const auto found = ids_.find(token);
  return found == ids_.end() ? kUnknown : found->second;
}

// Covers `text` with the longest tokens, from the left. All but the last carry `inner_mark` at their end.
void Vocabulary::append_pieces(std::string_view text, std::string_view inner_mark,
                               std::vector<int32_t>& ids) const {
  const auto characters = split_characters(text);
  for (size_t first = 0; first < characters.size();) {
    int32_t best = kUnknown;
    size_t best_last = first;
    std::string piece;
    for (size_t last = first; last < characters.size() && piece.size() < longest_token_; ++last) {
      piece += characters[last];
      const bool marked = !inner_mark.empty() && last + 1 < characters.size();
      if (const int32_t id = marked ? id_of(piece + std::string(inner_mark)) : id_of(piece); id != kUnknown) {
        best = id;
        best_last = last;
      }
    }
    if (best != kUnknown) {
      ids.push_back(best);
    } else if (characters[first] != " " && characters[first] != kWordStartMark) {
      ids.push_back(unknown_);
    }
    first = best_last + 1;
  }
}

void Vocabulary::append_word(std::string_view word, std::vector<int32_t>& ids) const {
  if (splitting_ == Splitting::kWordStarts)
    return append_pieces(std::string(kWordStartMark).append(word), "", ids);
  if (splitting_ == Splitting::kWords) {
    const int32_t id = id_of(std::string(word));
    return ids.push_back(id == kUnknown ? unknown_ : id);
  }
  const char* start = word.data();
  for (const std::string_view character : split_characters(word)) {
    if (!is_unspaced_script(character)) continue;
    append_pieces({start, character.data()}, kContinuationMark, ids);
    append_pieces(character, "", ids);
    start = character.data() + character.size();
  }
  append_pieces({start, word.data() + word.size()}, kContinuationMark, ids);
}

std::vector<int32_t> Vocabulary::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  if (splitting_ == Splitting::kCharacters) {
    append_pieces(text, "", ids);
  } else {
    for (const std::string_view word : split_words(text)) append_word(word, ids);
  }
  return ids;
}

std::string Vocabulary::decode(std::span<const int32_t> ids) const {
  std::string text;
  bool after_unspaced = false;
  for (const int32_t id : ids) {
    if (id < 0 || id >= size()) continue;
    std::string_view token = tokens_[id];
    if (splitting_ == Splitting::kWordStarts && token.starts_with(kWordStartMark)) {
      text += ' ';
      token.remove_prefix(kWordStartMark.size());
    }
    bool ends_word = splitting_ == Splitting::kWords;
    if (splitting_ == Splitting::kContinuations) {
      const bool unspaced = is_unspaced_script(token);
      if (unspaced && after_unspaced && text.ends_with(' ')) text.pop_back();
      after_unspaced = unspaced;
      ends_word = !token.ends_with(kContinuationMark);
      if (!ends_word) token.remove_suffix(kContinuationMark.size());
    }
    text.append(token).append(ends_word ? " " : "");
  }
  return normalize_text(text);
}

}  // namespace voxfit
