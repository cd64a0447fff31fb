#include "voxfit/data/line_reader.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/fault.h"

namespace voxfit {

std::string LineReader::where(int64_t line) const { return concat(stream_.path().string(), ":", line, ": "); }

double LineReader::share_read() const {
  const double in_buffer =
      buffer_.empty() ? 1 : static_cast<double>(buffer_offset_) / static_cast<double>(buffer_.size());
  return std::lerp(share_before_buffer_, stream_.share_read(), in_buffer);
}

// False at the end of the file.
bool LineReader::fill_buffer() {
  if (buffer_offset_ == buffer_.size()) {
    share_before_buffer_ = stream_.share_read();
    buffer_ = stream_.next_block();
    buffer_offset_ = 0;
  }
  return !buffer_.empty();
}

std::string LineReader::take_line() {
  ++lines_taken_;
  std::string text;
  while (fill_buffer()) {
    const std::string_view rest = std::string_view(buffer_).substr(buffer_offset_);
    const size_t length =
        std::ranges::find_if(rest, [](char byte) { return byte == '\n' || byte == '\r'; }) - rest.begin();
    text += rest.substr(0, length);
    buffer_offset_ += length;
    if (std::ssize(text) > longest_line_) {
      throw UnreadableLine({stream_.path(), lines_taken_,
                            concat("the line is longer than the limit of ", format_bytes(longest_line_),
                                   ". Check that this is the right file, with one entry a line."),
                            "line over the limit"});
    }
    if (length == rest.size()) continue;
    const char ending = buffer_[buffer_offset_++];
    if (ending == '\r' && fill_buffer() && buffer_[buffer_offset_] == '\n') ++buffer_offset_;
    break;
  }
  return text;
}

std::optional<Line> LineReader::next() {
  if (peeked_) return std::exchange(peeked_, std::nullopt);
  while (fill_buffer()) {
    std::string text = take_line();
    if (!is_utf8(text) || text.find('\0') != std::string::npos) {
      throw UnreadableLine(
          {stream_.path(), lines_taken_,
           concat("found bytes that are not ", stream_.encoding(),
                  " text. Save the file as UTF-8 or, if it is data, name its encoding, as in "
                  "data.encoding=gbk (or cp949, cp1252, utf-16)."),
           "wrong encoding"});
    }
    // Files joined end to end have a mark on later lines too.
    constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
    if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
    if (!text.empty()) return Line{lines_taken_, std::move(text)};
  }
  return {};
}

std::optional<Line> LineReader::next_filled() {
  auto line = next();
  while (line && trim(line->text).empty()) line = next();
  return line;
}

const Line* LineReader::peek_filled() {
  peeked_ = next_filled();
  return peeked_ ? &*peeked_ : nullptr;
}

}  // namespace voxfit
