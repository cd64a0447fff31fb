#include "voxfit/data/token_table.h"

#include <algorithm>
#include <map>
#include <set>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/line_reader.h"
#include "voxfit/data/table_fields.h"

namespace voxfit {

std::optional<std::vector<std::string>> read_token_table(const Path& path) {
  LineReader lines(path);
  std::optional<size_t> id_column;
  std::optional<size_t> token_column;
  const auto header = find_header(lines, "\t,;", [&](const TableHeader& found) {
    id_column = found.column("id");
    token_column = found.column("char") ? found.column("char") : found.column("grpm");
    return id_column && token_column;
  });
  if (!header) return {};

  std::map<double, Line> by_id;
  std::set<std::string> seen;
  while (const auto line = lines.next_filled()) {
    TableFields fields(line->text, header->separator);
    if (fields.filled() == 0) continue;
    const bool too_many = fields.filled() > header->names.size();
    fields.values.resize(header->names.size());
    const auto id = parse_number(fields.values[*id_column]);
    // One token is a space.
    const std::string_view field = fields.values[*token_column];
    const std::string token(trim(field).empty() ? field.substr(0, 1) : trim(field));
    if (too_many || !id || token.empty()) {
      throw InputError(lines.where(line->number), "found ", excerpt(line->text),
                       ", but a row needs a field for each column, with a number as its id, and a token.");
    }
    if (!seen.insert(token).second || !by_id.emplace(*id, Line{line->number, token}).second)
      throw InputError(lines.where(line->number), "the token ", excerpt(token),
                       " or its id is listed twice. Remove one.");
  }
  std::vector<std::string> tokens;
  for (auto& [id, entry] : by_id) {
    if (id != static_cast<double>(tokens.size())) {
      throw InputError(lines.where(entry.number), excerpt(entry.text), " has the id ", id, " where ",
                       tokens.size(), " is needed: ids must run from 0, without gaps. Renumber them.");
    }
    tokens.push_back(std::move(entry.text));
  }
  return tokens;
}

}  // namespace voxfit
