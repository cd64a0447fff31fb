#pragma once

#include <unordered_map>

#include "voxfit/data/tokenizer.h"
#include "voxfit/data/vocabulary.h"

namespace voxfit {

// Every Paraformer's vocabulary starts with these.
enum SpecialToken : uint8_t { kBlankToken, kStartToken, kEndToken };

// FunASR's kind of vocabulary: a list in which a piece that a word goes on from ends in @@, and perhaps a
// dictionary of each word's pieces. Both are kept in one JSON file.
class ParaformerTokens final : public Tokenizer {
 public:
  // `tokens` is char, word or a list's file. The path of the dictionary, a seg_dict, may be empty.
  static Path file_for(const std::string& tokens, const Path& dictionary, const Index* training);

  explicit ParaformerTokens(const Path& file);
  ParaformerTokens(const ParaformerTokens&) = delete;
  ParaformerTokens& operator=(const ParaformerTokens&) = delete;

  int64_t size() const override { return std::ssize(tokens_); }
  std::vector<int32_t> encode(std::string_view text) const override;
  std::string decode(std::span<const int32_t> ids) const override;

  const std::string& token(int32_t id) const { return tokens_[id]; }
  bool is_unknown(int32_t id) const { return id == unknown_; }
  bool has_dictionary() const { return !dictionary_.empty(); }
  bool ignores_case() const { return ignores_case_; }

  // Writes tokens.json and seg_dict.
  void export_to(const Path& folder) const;

 private:
  bool append_from_dictionary(std::string_view word, std::vector<int32_t>& ids) const;

  std::vector<std::string> tokens_;
  std::string dictionary_;  // a word and its pieces on each line
  std::unordered_map<std::string_view, std::string_view> pieces_of_;
  std::unordered_map<std::string_view, int32_t> ids_;
  std::optional<Vocabulary> longest_match_;
  int32_t unknown_ = kUnknown;
  bool ignores_case_ = false;
};

}  // namespace voxfit
