#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "voxfit/data/tokenizer.h"

namespace voxfit {

inline constexpr std::string_view kWordStartMark = "▁";
inline constexpr std::string_view kContinuationMark = "@@";
inline constexpr std::string_view kSpaceToken = "<space>";

// How text is cut into tokens. Wherever there is a choice, the longest token wins.
enum class Splitting : uint8_t {
  kCharacters,  // spaces are dropped unless " " or <space> is a token
  kWords,
  kWordStarts,    // ▁HEL LO
  kContinuations  // HEL@@ LO; Chinese and Japanese characters stand alone
};

// A tokenizer that is only a list of tokens, each with its place as its id.
class Vocabulary final : public Tokenizer {
 public:
  Vocabulary(std::vector<std::string> tokens, Splitting splitting, int32_t unknown = kUnknown);

  const std::vector<std::string>& tokens() const { return tokens_; }
  int64_t size() const override { return std::ssize(tokens_); }
  std::vector<int32_t> encode(std::string_view text) const override;

  // Ids without a token, such as a model's spare classes, are left out.
  std::string decode(std::span<const int32_t> ids) const override;

 private:
  int32_t id_of(const std::string& token) const;
  void append_pieces(std::string_view text, std::string_view inner_mark, std::vector<int32_t>& ids) const;
  void append_word(std::string_view word, std::vector<int32_t>& ids) const;

  std::vector<std::string> tokens_;
  std::unordered_map<std::string, int32_t> ids_;
  Splitting splitting_;
  int32_t unknown_;
  size_t longest_token_ = 0;  // in bytes
};

}  // namespace voxfit
