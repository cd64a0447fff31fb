#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "voxfit/base/files.h"
#include "voxfit/base/units.h"

namespace voxfit {

struct Line {
  int64_t number = 0;  // from 1
  std::string text;
};

// Streams the lines of a UTF-8 file that are not empty, without byte-order marks or line ends (LF, CRLF or
// CR). Other bytes, or a line over the limit, throw an InputError with the file and the line.
class LineReader {
 public:
  static constexpr int64_t kLongestLine = kMiB;

  explicit LineReader(const Path& path) : file_(path) {}

  std::optional<Line> next();

  // The next line that holds more than spaces and tabs, which stays the next; null at the end.
  const Line* peek_filled();
  std::optional<Line> next_filled();

  // "train.tsv:12: ", to open a message.
  std::string where(int64_t line) const;

 private:
  bool fill_buffer();
  std::string take_line();

  InputFile file_;
  int64_t file_offset_ = 0;
  std::string buffer_;
  size_t buffer_offset_ = 0;
  int64_t lines_taken_ = 0;
  std::optional<Line> peeked_;
};

}  // namespace voxfit
