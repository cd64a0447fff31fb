#pragma once

#include "voxfit/base/settings.h"
#include "voxfit/data/token_file.h"
#include "voxfit/task/dataset.h"
#include "voxfit/task/host.h"

namespace voxfit {

// The side of a language model that faces the data: its tokenizer, and datasets of blocks or of prompts.
class TextData {
 public:
  // Reads `tokens`, `data.encoding` and `prompt`.
  TextData(Settings& settings, const Host& host);

  void learn_vocabulary(const Path& corpus);
  void load_vocabulary(const Path& run_folder);
  void save_vocabulary(const Path& run_folder) const;

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const Path& tokenizer_file() const { return file_; }

  // The corpus, cut into whole blocks. Every id must be below `classes`.
  std::unique_ptr<Dataset> blocks(const Path& corpus, int64_t block, int64_t classes) const;

  // Those `given`, or else `prompt`. An empty one is the token `start`, if that is not negative. None may be
  // longer than `longest`.
  std::unique_ptr<Dataset> prompts(const std::vector<Path>& given, int32_t start, int64_t longest) const;

 private:
  void open_tokenizer(Path file);

  const Host& host_;
  std::string tokens_, encoding_, prompt_;
  Path file_;
  std::unique_ptr<Tokenizer> tokenizer_;
};

}  // namespace voxfit
