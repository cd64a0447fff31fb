#pragma once

#include <map>
#include <memory>

#include "voxfit/audio/front_end.h"
#include "voxfit/data/tokenizer.h"
#include "voxfit/task/dataset.h"
#include "voxfit/task/host.h"

namespace voxfit {

// What a loss needs to know of an utterance to say whether it can be aligned.
struct Utterance {
  int64_t fewest_frames, tokens, repeats;
};

// Empty if the utterance is fine, and otherwise the fault.
using UtteranceCheck = std::function<std::string(const Utterance&)>;

// The side of a speech recogniser that faces the data: its front end and tokenizer, and datasets that use
// them.
class SpeechData {
 public:
  // Reads `tokens`, `features.*` and `augment.*`.
  SpeechData(Settings& settings, const Host& host);

  void learn_vocabulary(const DataSource& training);
  void load_vocabulary(const Path& run_folder);
  void save_vocabulary(const Path& run_folder) const;

  int64_t bins() const { return front_end_.width(); }
  bool has_vocabulary() const { return tokenizer_ != nullptr; }
  int64_t vocabulary_size() const { return tokenizer_ ? tokenizer_->size() : supposed_size_; }
  std::string text_of(std::span<const int32_t> tokens) const { return tokenizer_->decode(tokens); }

  // It must not outlive this object.
  std::unique_ptr<Dataset> open(const DataSource& source, UtteranceCheck check);

 private:
  const Index& index_of(const Path& manifest);
  void open_vocabulary(Path file);

  const Host& host_;
  FrontEnd front_end_;
  std::string tokens_;
  Path vocabulary_file_;
  std::unique_ptr<Tokenizer> tokenizer_;
  int64_t supposed_size_ = 0;  // without a tokenizer, when only lengths are known
  std::map<Path, Index> indexes_;
};

}  // namespace voxfit
