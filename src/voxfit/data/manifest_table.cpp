#include <algorithm>
#include <utility>
#include <vector>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/line_reader.h"
#include "voxfit/data/manifest_fields.h"
#include "voxfit/data/table_fields.h"

namespace voxfit {
namespace {

bool names_audio(const std::string& field) { return has_audio_extension(trim(field)); }

// KoSpeech's transcripts have no header. Their columns are the path, the text, and its tokens' ids.
std::optional<TableHeader> implied_header(const Line& first_row) {
  TableFields fields(first_row.text, '\t');
  std::vector<std::string>& names = fields.values;
  names.resize(fields.filled());
  if (names.size() < 2 || names.size() > 3 || !names_audio(names[0]) || names_audio(names[1])) return {};
  // Otherwise the text could be either column, or the number a length.
  if (names.size() == 3 && trim(names[2]).find_first_not_of("0123456789 ") != std::string::npos) return {};
  if (names[1].find('.') != std::string::npos && parse_number(names[1])) return {};
  names[0] = "audio";
  names[1] = "text";
  return TableHeader{{first_row.number - 1, ""}, '\t', names};
}

std::optional<TableHeader> header_of(const Path& path, const CorpusOptions& options) {
  LineReader lines(path, options.encoding);
  const Line first = lines.peek_filled() != nullptr ? *lines.peek_filled() : Line{};
  std::string nearest_miss;
  // A header below a row would make a title of that row.
  bool rows_began = false;
  int64_t last_line = 0;
  auto header = find_header(lines, "\t,;|", [&](const TableHeader& found) {
    const FieldRoles roles(found.names);
    const std::string lack = roles.lack(options.needs);
    if (lack.empty()) return !rows_began || found.line.number == last_line;
    if (!rows_began) last_line = found.line.number;
    rows_began |= std::ranges::any_of(found.names, names_audio);
    if (!rows_began && roles.place_of(Role::kPath))
      nearest_miss =
          concat(lines.where(found.line.number), "found ", lack, " column in ", excerpt(found.line.text));
    return false;
  });
  if (header) return header;
  if (!nearest_miss.empty()) throw InputError(nearest_miss, ". The header must name it once.");
  return implied_header(first);
}

class TableReader final : public ManifestReader {
 public:
  TableReader(const Path& path, const CorpusOptions& options, const TableHeader& header)
      : path_(path),
        lines_(path, options.encoding),
        base_(path, options.audio_folder),
        roles_(header.names),
        separator_(header.separator),
        columns_(header.names.size()),
        path_column_(roles_.place_of(Role::kPath).value_or(0)) {
    while (lines_.peek_filled() != nullptr && lines_.peek_filled()->number <= header.line.number)
      lines_.next();
  }

  std::optional<ManifestRow> next() override {
    while (auto line = lines_.next_filled()) {
      ManifestRow row{path_, line->number};
      TableFields fields(line->text, separator_);
      if (const int64_t last_line = join_broken_cell(line->text, fields);
          last_line > 0 && fields.break_outside_quotes) {
        return row.refuse(kMalformedRow, "a quote opens here but does not end a field by line ", last_line,
                          ". Close it, or put each row on one line.");
      }
      if (fields.filled() == 0) continue;
      if (fields.values.size() < columns_ || fields.filled() > columns_) {
        return row.refuse(kMalformedRow, "the table has ", columns_, " columns, but this row has ",
                          fields.values.size(), ": ", excerpt(line->text), ". Put one ",
                          separator_ == '\t' ? "tab" : concat('"', separator_, '"'),
                          " between fields, and quotes around a field that holds one.");
      }
      fields.values[path_column_] = std::string(trim(fields.values[path_column_]));
      roles_.fill(row, fields.values);
      base_.place(row, roles_.path_rule());
      return row;
    }
    return {};
  }

  double share_read() const override { return lines_.share_read(); }

 private:
  // Tabs are rare in a text, so their count tells; commas are not, so the audio's name must.
  bool starts_another_row(const std::string& row, const std::string& following) const {
    if (separator_ == '\t')
      return std::cmp_greater_equal(std::ranges::count(row, '\t') + std::ranges::count(following, '\t'),
                                    columns_);
    const auto has_audio = [&](const std::string& text) {
      const TableFields fields(text, separator_);
      return path_column_ < fields.values.size() && names_audio(fields.values[path_column_]);
    };
    return has_audio(row) && has_audio(following);
  }

  // A quoted cell may hold line breaks, but a stray quote must never swallow the rows below it. Returns the
  // last line that was joined, or zero.
  int64_t join_broken_cell(std::string& row, TableFields& fields) {
    constexpr int kMostLines = 100;
    int64_t last_line = 0;
    for (int count = 1; count < kMostLines && fields.quote_left_open; ++count) {
      const Line* following = lines_.peek_filled();
      if (following == nullptr || starts_another_row(row, following->text)) break;
      if (std::cmp_greater(row.size() + following->text.size(), LineReader::kLongestLine)) break;
      last_line = following->number;
      row += '\n' + following->text;
      lines_.next();
      fields = TableFields(row, separator_);
    }
    return last_line;
  }

  std::string path_;
  LineReader lines_;
  PathBase base_;
  FieldRoles roles_;
  char separator_;
  size_t columns_;
  size_t path_column_;
};

}  // namespace

std::unique_ptr<ManifestReader> read_table(const Path& path, const CorpusOptions& options) {
  const auto header = header_of(path, options);
  if (!header) return nullptr;
  if (const std::string lack = FieldRoles(header->names).lack(options.needs); !lack.empty())
    throw InputError(path.string(), ": has ", lack, " column. Add a header that names the columns.");
  return std::make_unique<TableReader>(path, options, *header);
}

}  // namespace voxfit
