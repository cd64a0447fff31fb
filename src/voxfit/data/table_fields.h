#pragma once

#include <string>
#include <string_view>
#include <vector>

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

}  // namespace voxfit
