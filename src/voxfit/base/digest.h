#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "voxfit/base/random.h"

namespace voxfit {

// Folds `bytes` into `key`, to notice accidental change; it does not resist forgery. Runs store digests, so
// the function must never change.
inline Key digest(Key key, std::string_view bytes) {
  for (size_t start = 0; start < bytes.size(); start += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + start, std::min(sizeof word, bytes.size() - start));
    key = key.at(word);
  }
  return key.at(bytes.size());
}

}  // namespace voxfit
