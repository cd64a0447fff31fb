#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "voxfit/data/index.h"

namespace voxfit {

// Normalised text to ids in [0, size) and back. A model adds its own classes, such as the blank.
class Tokenizer {
 public:
  static constexpr int32_t kUnknown = -1;  // for a piece that is absent when the vocabulary has no <unk>

  virtual ~Tokenizer() = default;
  virtual int64_t size() const = 0;
  virtual std::vector<int32_t> encode(std::string_view text) const = 0;
  virtual std::string decode(std::span<const int32_t> ids) const = 0;

  // Of texts as they are, end to end, each with the tokens that the tokenizer puts around a document.
  virtual std::vector<int32_t> encode_documents(const std::vector<std::string>& texts) const;
};

// SentencePiece and Hugging Face tokenizers belong to the host program, which lends them through this.
// Without it, those kinds are refused with a message.
struct TokenizerLibraries {
  // Learns at most `pieces` pieces from a text file, a sentence a line, and writes a SentencePiece model
  // over the empty file `model`, whose name does not end in ".model".
  std::function<void(const Path& text, int64_t pieces, const Path& model)> learn_bpe;
  // Opens a SentencePiece `.model` or a Hugging Face `tokenizer.json`.
  std::function<std::unique_ptr<Tokenizer>(const Path& file)> open;
};

// The one file that defines the tokenizer named by the `tokens` setting: for `char`, `word` and `bpe:N` it is
// learned from `training` and cached; for a path, it is that file. A run keeps a copy with the same
// extension.
Path tokenizer_file(const std::string& tokens, const Index& training, const TokenizerLibraries& libraries);

// A file in the cache with this content.
Path cached_file(const std::string& content, std::string_view extension);

// Its parts, for when there is no text.
bool is_learned(const std::string& tokens);
int64_t bpe_pieces(const std::string& tokens);
Path named_tokenizer_file(const std::string& tokens);

std::unique_ptr<Tokenizer> open_tokenizer(const Path& file, const TokenizerLibraries& libraries);

}  // namespace voxfit
