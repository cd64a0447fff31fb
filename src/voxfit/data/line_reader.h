#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "voxfit/base/files.h"
#include "voxfit/base/units.h"
#include "voxfit/data/text_stream.h"

namespace voxfit {

struct Line {
  int64_t number = 0;  // from 1
  std::string text;
};

// Streams the lines of a text file that are not empty, as UTF-8, without byte-order marks or line ends (LF,
// CRLF or CR). Bytes that are not text, or a line over the limit, throw an InputError with the file and line.
class LineReader {
 public:
  static constexpr int64_t kLongestLine = kMiB;

  // An empty `encoding` means UTF-8.
  explicit LineReader(const Path& path, const std::string& encoding = "", int64_t longest_line = kLongestLine)
      : stream_(path, encoding), longest_line_(longest_line) {}

  std::optional<Line> next();

  // The next line that holds more than spaces and tabs, which stays the next; null at the end.
  const Line* peek_filled();
  std::optional<Line> next_filled();

  double share_read() const;  // from 0 to 1

  // "train.tsv:12: ", to open a message.
  std::string where(int64_t line) const;

 private:
  bool fill_buffer();
  std::string take_line();

  TextStream stream_;
  int64_t longest_line_;
  std::string buffer_;
  size_t buffer_offset_ = 0;
  double share_before_buffer_ = 0;
  int64_t lines_taken_ = 0;
  std::optional<Line> peeked_;
};

}  // namespace voxfit
