#pragma once

#include <memory>

#include "voxfit/data/tokenizer.h"
#include "voxfit/task/speech_datasets.h"

namespace voxfit {

// How a recogniser comes by its tokenizer.
struct TokenScheme {
  // The file that defines it, from the `tokens` setting and the training corpus, which is null if there is
  // none.
  std::function<Path(const std::string& tokens, const Index* training)> file_for;
  std::function<std::shared_ptr<const Tokenizer>(const Path& file)> open;
};

// The side of a speech recogniser that faces the data: its front end and tokenizer, and datasets that use
// them.
class SpeechData {
 public:
  // Reads `tokens`, `features.*`, `augment.*` and how to read a corpus. Without a scheme, any tokenizer
  // serves.
  SpeechData(Settings& settings, const Host& host, TokenScheme scheme = {});

  void learn_vocabulary(const DataSource& training);
  void load_vocabulary(const Path& run_folder);
  void measure_features();  // if their statistics are to be learned
  void save_vocabulary(const Path& run_folder) const;

  const FrontEnd& front_end() const { return front_end_; }
  int64_t bins() const { return front_end_.width(); }
  bool has_vocabulary() const { return tokenizer_ != nullptr; }
  int64_t vocabulary_size() const { return tokenizer_ ? tokenizer_->size() : supposed_size_; }
  std::string text_of(std::span<const int32_t> tokens) const { return tokenizer_->decode(tokens); }

  // It must not outlive this object.
  std::unique_ptr<Dataset> open(const DataSource& source, UtteranceCheck check);

 private:
  void open_vocabulary(Path file);

  const Host& host_;
  FrontEnd front_end_;
  CorpusOptions corpus_;
  std::string tokens_, cmvn_;
  TokenScheme scheme_;
  Path vocabulary_file_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  int64_t supposed_size_ = 0;  // without a tokenizer, when only lengths are known
  std::optional<Index> training_;
};

}  // namespace voxfit
