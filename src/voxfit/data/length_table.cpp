#include "voxfit/data/length_table.h"

#include <algorithm>
#include <cmath>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/line_reader.h"

namespace voxfit {
namespace {

constexpr double kMostSeconds = 24 * 3600;
constexpr double kMostTokens = 1e6;

std::vector<std::string> fields_of(std::string line, char separator) {
  std::erase(line, '"');
  if (separator == ' ') line = normalize_text(line);
  std::vector<std::string> fields;
  for (size_t start = 0; start <= line.size();) {
    const size_t end = std::min(line.find(separator, start), line.size());
    fields.emplace_back(trim(std::string_view(line).substr(start, end - start)));
    start = end + 1;
  }
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  return fields;
}

}  // namespace

std::vector<ListedLength> read_length_table(const Path& path) {
  LineReader lines(path);
  const Line header = lines.next_filled().value_or(Line{1, ""});
  const size_t mark = trim(header.text).find_first_of("\t;,");
  const char separator = mark == std::string::npos ? ' ' : trim(header.text)[mark];
  const std::vector<std::string> names = fields_of(lower_case(header.text), separator);
  const auto column = [&](const std::string& name) {
    if (std::ranges::count(names, name) != 1) {
      throw InputError(lines.where(header.number), "found ", excerpt(header.text),
                       ", but the header must name the columns \"seconds\" and \"tokens\", once each.");
    }
    return std::ranges::find(names, name) - names.begin();
  };
  const int64_t seconds_column = column("seconds");
  const int64_t tokens_column = column("tokens");

  std::vector<ListedLength> lengths;
  while (const auto line = lines.next_filled()) {
    std::vector<std::string> fields = fields_of(line->text, separator);
    if (fields.empty()) continue;
    const bool too_many = fields.size() > names.size();
    fields.resize(names.size());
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
