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

constexpr std::string_view kSeparators = "\t,;|";
constexpr int kMostTitleLines = 20;

struct Layout {
  char separator;
  std::vector<std::string> names;
  int64_t header_line;  // rows start below it
};

std::vector<std::string> filled_fields(std::string_view line, char separator) {
  TableFields fields(line, separator);
  fields.values.resize(fields.filled());
  return std::move(fields.values);
}

bool names_audio(const std::string& field) { return has_audio_extension(trim(field)); }

// KoSpeech's transcripts have no header. Their columns are the path, the text, and its tokens' ids.
std::optional<Layout> headerless_layout(const Line& line) {
  std::vector<std::string> names = filled_fields(line.text, '\t');
  if (names.size() < 2 || names.size() > 3 || !names_audio(names[0]) || names_audio(names[1])) return {};
  // A number may be a length rather than the text.
  if (names.size() == 3 && trim(names[2]).find_first_not_of("0123456789 ") != std::string::npos) return {};
  if (names[1].find('.') != std::string::npos && parse_number(names[1])) return {};
  names[0] = "audio";
  names[1] = "text";
  return Layout{'\t', names, line.number - 1};
}

// A title may stand above the header, and may itself hold a column's name.
std::optional<Layout> find_layout(const Path& path, const CorpusOptions& options) {
  LineReader lines(path, options.encoding);
  std::optional<InputError> nearest_miss;
  for (int count = 0; count <= kMostTitleLines; ++count) {
    const auto line = lines.next_filled();
    if (!line) break;
    bool is_row = false;
    for (const char separator : kSeparators) {
      std::vector<std::string> names = filled_fields(line->text, separator);
      is_row |= std::ranges::any_of(names, names_audio);
      const FieldRoles roles(names);
      if (!roles.place_of(Role::kPath) || is_row) continue;
      const std::string lack = roles.lack(options.needs);
      if (lack.empty()) return Layout{separator, std::move(names), line->number};
      nearest_miss.emplace(lines.where(line->number), "found ", lack, " column in ", excerpt(line->text),
                           ". The header must name it once.");
    }
    if (is_row && !nearest_miss) return count == 0 ? headerless_layout(*line) : std::nullopt;
    if (is_row) break;
  }
  if (nearest_miss) throw InputError(nearest_miss->what());
  return {};
}

class TableReader final : public ManifestReader {
 public:
  TableReader(const Path& path, const CorpusOptions& options, const Layout& layout)
      : path_(path),
        lines_(path, options.encoding),
        base_(path, options.audio_folder),
        roles_(layout.names),
        separator_(layout.separator),
        columns_(layout.names.size()),
        path_column_(roles_.place_of(Role::kPath).value_or(0)) {
    while (lines_.peek_filled() != nullptr && lines_.peek_filled()->number <= layout.header_line)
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
      roles_.fill(row, fields.values, base_);
      return row;
    }
    return {};
  }

 private:
  // Tabs are rare in a text, so their count tells; commas are not, so the audio's name must.
  bool starts_another_row(const std::string& row, const std::string& following) const {
    if (separator_ == '\t')
      return std::cmp_greater_equal(std::ranges::count(row, '\t') + std::ranges::count(following, '\t'),
                                    columns_);
    const TableFields fields(following, separator_);
    return fields.values.size() >= columns_ && names_audio(fields.values[path_column_]) &&
           (path_column_ < TableFields(row, separator_).values.size() &&
            names_audio(TableFields(row, separator_).values[path_column_]));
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
  const auto layout = find_layout(path, options);
  if (!layout) return nullptr;
  if (const std::string lack = FieldRoles(layout->names).lack(options.needs); !lack.empty())
    throw InputError(path.string(), ": has ", lack, " column. Add a header that names the columns.");
  return std::make_unique<TableReader>(path, options, *layout);
}

}  // namespace voxfit
