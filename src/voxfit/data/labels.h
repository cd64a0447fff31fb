#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "voxfit/data/index.h"
#include "voxfit/data/tokenizer.h"

namespace voxfit {

// Every example's token ids, encoded once and cached like the index, under the index's fingerprint and the
// content of the tokenizer's file. Copies share the mapping; safe from many threads, and never calls the
// tokenizer after open().
class Labels {
 public:
  static Labels open(const Index& index, const Path& tokenizer_file, const Tokenizer& tokenizer);

  // These three are read from the mapped record.
  int64_t count(int64_t example) const;    // known tokens
  int64_t repeats(int64_t example) const;  // known tokens equal to the one before; CTC needs a blank there
  int64_t unknown(int64_t example) const;  // Tokenizer::kUnknown, which ids() leaves out

  std::vector<int32_t> ids(int64_t example) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace voxfit
