#include "voxfit/data/table_fields.h"

#include <algorithm>
#include <utility>

#include "voxfit/base/text.h"

namespace voxfit {

TableFields::TableFields(std::string_view row, char separator) {
  const std::string spaced = separator == ' ' ? normalize_text(row) : "";
  if (separator == ' ') row = spaced;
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

std::optional<size_t> TableHeader::column(std::string_view name) const {
  const auto matches = [&](const std::string& found) { return lower_case(normalize_text(found)) == name; };
  if (std::ranges::count_if(names, matches) != 1) return {};
  return std::ranges::find_if(names, matches) - names.begin();
}

std::optional<TableHeader> find_header(LineReader& lines, std::string_view separators,
                                       const std::function<bool(const TableHeader&)>& is_header) {
  constexpr int kMostTitleLines = 20;
  constexpr int kMostColumns = 20000;  // more than a spreadsheet has
  for (int count = 0; count <= kMostTitleLines; ++count) {
    const auto line = lines.next_filled();
    if (!line) break;
    for (const char separator : separators) {
      if (std::ranges::count(line->text, separator) >= kMostColumns) continue;
      TableFields fields(line->text, separator);
      fields.values.resize(fields.filled());
      TableHeader header{*line, separator, std::move(fields.values)};
      if (is_header(header)) return header;
    }
  }
  return {};
}

}  // namespace voxfit
