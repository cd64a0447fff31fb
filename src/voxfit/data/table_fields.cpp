#include "voxfit/data/table_fields.h"

#include <algorithm>
#include <utility>

#include "voxfit/base/text.h"

namespace voxfit {

TableFields::TableFields(std::string_view row, char separator) {
  for (size_t start = 0; start <= row.size();) {
    const std::string_view rest = row.substr(start);
    size_t length = take_quoted(rest, separator);
    if (length == 0) {
      length = values.emplace_back(rest.substr(0, rest.find(separator))).size();
      break_outside_quotes |= values.back().find('\n') != std::string::npos;
    }
    start += length + 1;
  }
}

// Returns the bytes that the field takes up, or zero if it is not a quoted one.
size_t TableFields::take_quoted(std::string_view rest, char separator) {
  // People type a space after a comma.
  const size_t opening = separator == '\t' ? 0 : rest.find_first_not_of(' ');
  if (opening >= rest.size() || rest[opening] != '"') return 0;
  std::string value;
  for (size_t at = opening + 1; at < rest.size(); ++at) {
    const bool quote = rest[at] == '"';
    if (quote) ++at;
    if (quote && !rest.substr(at).starts_with('"')) {
      const size_t end = std::min(rest.find(separator, at), rest.size());
      if (!trim(rest.substr(at, end - at)).empty()) return 0;
      values.push_back(std::move(value));
      return end;
    }
    value += rest[at];
  }
  quote_left_open = true;
  return 0;
}

size_t TableFields::filled() const {
  size_t count = values.size();
  while (count > 0 && trim(values[count - 1]).empty()) --count;
  return count;
}

}  // namespace voxfit
