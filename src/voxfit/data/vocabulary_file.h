#pragma once

#include <memory>
#include <string>
#include <vector>

#include "voxfit/data/tokenizer.h"

namespace voxfit {

// The content of the `.json` file for learned tokens; `unit` is "char" or "word". Runs keep these files, so
// every version of the format must stay readable.
std::string learned_vocabulary_json(const std::string& unit, const std::vector<std::string>& tokens);

// A token a line, each optionally followed by its id or score.
std::unique_ptr<Tokenizer> read_text_vocabulary(const Path& file);

// Learned tokens, or an array of tokens. Null for a Hugging Face tokenizer, which is JSON too.
std::unique_ptr<Tokenizer> read_json_vocabulary(const Path& file);

}  // namespace voxfit
