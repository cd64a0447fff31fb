#pragma once

#include <memory>
#include <string>

#include "voxfit/base/files.h"

namespace voxfit {

// A text file, gzipped or not, converted block by block to UTF-8.
class TextStream {
 public:
  // `encoding` is one of iconv's names; empty means UTF-8.
  TextStream(const Path& path, const std::string& encoding);
  ~TextStream();
  TextStream(const TextStream&) = delete;
  TextStream& operator=(const TextStream&) = delete;

  // Empty at the end. Bytes that the encoding does not have end the text with a zero byte.
  std::string next_block();

  double share_read() const;
  const Path& path() const;
  const std::string& encoding() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace voxfit
