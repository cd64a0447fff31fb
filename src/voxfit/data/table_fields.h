#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "voxfit/data/line_reader.h"

namespace voxfit {

// The fields of a table's row. Some writers quote fields as spreadsheets do, and others never quote. So a
// field counts as quoted only if it is wrapped in quotes whole, with those inside doubled; any other quote is
// an ordinary character. CSV libraries know one convention or the other, and lose rows under the wrong one.
struct TableFields {
  TableFields(std::string_view row, char separator);

  // Not counting empty ones at the end.
  size_t filled() const;

  std::vector<std::string> values;
  bool quote_left_open = false;
  bool break_outside_quotes = false;

 private:
  size_t take_quoted(std::string_view rest, char separator);
};

struct TableHeader {
  Line line;
  char separator;
  std::vector<std::string> names;  // up to the last that is not empty

  // Of the one column with this name, in any letter case.
  std::optional<size_t> column(std::string_view name) const;
};

// Reads up to the first line that `is_header` accepts when split at one of the separators. Up to 20 lines of
// title may stand above it. A space among the separators stands for any run of white space.
std::optional<TableHeader> find_header(LineReader& lines, std::string_view separators,
                                       const std::function<bool(const TableHeader&)>& is_header);

}  // namespace voxfit
