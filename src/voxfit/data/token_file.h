#pragma once

#include <functional>
#include <memory>

#include "voxfit/data/cache_table.h"
#include "voxfit/data/fault.h"
#include "voxfit/data/tokenizer.h"

namespace voxfit {

// Calls `use` with each text of a corpus: a line of a plain file, with its line break, or the `text` of a
// line of a .jsonl or .json file.
void for_each_text_in(const Path& corpus, const std::string& encoding,
                      const std::function<void(const std::string&)>& use);

// Changes whenever the texts may have.
Key text_stamp(const Path& corpus, const std::string& encoding);

// All the tokens of such a corpus, end to end, encoded once and cached. A JSON line may have ready
// `input_ids` in place of its text. Building streams, and tokens are read when asked for, so memory does not
// grow with the corpus.
class TokenFile {
 public:
  struct Source {
    Path corpus;
    std::string encoding;
    Path tokenizer_file;
    const Tokenizer& tokenizer;
    int64_t classes;  // every id must be below this
  };

  // `progress` is told the tokens so far.
  TokenFile(const Source& source, const std::function<void(int64_t)>& progress);

  const std::vector<Fault>& faults() const { return faults_; }  // the first ones; their lines are left out
  int64_t size() const { return size_; }
  uint64_t fingerprint() const { return table_->summary().content; }

  void append_to(std::vector<int32_t>& tokens, int64_t first, int64_t count) const;

 private:
  std::unique_ptr<const CacheTable> table_;
  std::vector<Fault> faults_;
  int64_t size_ = 0;
};

}  // namespace voxfit
