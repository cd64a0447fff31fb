#include "voxfit/data/length_table.h"

#include <algorithm>
#include <cmath>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/table_fields.h"

namespace voxfit {
namespace {

constexpr double kMostSeconds = 24 * 3600;
constexpr double kMostTokens = 1e6;

}  // namespace

std::vector<ListedLength> read_length_table(const Path& path, const std::string& encoding) {
  LineReader lines(path, encoding);
  const Line first = lines.peek_filled() != nullptr ? *lines.peek_filled() : Line{1, ""};
  const auto header = find_header(lines, "\t,; ", [](const TableHeader& found) {
    return found.column("seconds") && found.column("tokens");
  });
  if (!header) {
    throw InputError(lines.where(first.number), "found ", excerpt(first.text),
                     ", but the header must name the columns \"seconds\" and \"tokens\", once each.");
  }
  const size_t seconds_column = header->column("seconds").value_or(0);
  const size_t tokens_column = header->column("tokens").value_or(0);

  std::vector<ListedLength> lengths;
  while (const auto line = lines.next_filled()) {
    TableFields row(line->text, header->separator);
    if (row.filled() == 0) continue;
    const bool too_many = row.filled() > header->names.size();
    std::vector<std::string>& fields = row.values;
    fields.resize(header->names.size());
    const double seconds = parse_number(fields[seconds_column]).value_or(-1);
    const double tokens = parse_number(fields[tokens_column]).value_or(-1);
    if (too_many || seconds <= 0 || seconds > kMostSeconds || tokens < 0 || tokens > kMostTokens ||
        tokens != std::floor(tokens)) {
      throw InputError(lines.where(line->number), "found ", excerpt(line->text),
                       ", but a row needs a field for each column: seconds above 0 and up to ", kMostSeconds,
                       ", written as 12.5, and a whole number of tokens up to 1000000.");
    }
    lengths.push_back(
        {static_cast<float>(seconds), static_cast<int32_t>(tokens), static_cast<int32_t>(line->number)});
  }
  if (lengths.empty())
    throw InputError(path.string(), ": has a header but no rows. List at least one utterance.");
  return lengths;
}

}  // namespace voxfit
