#include <algorithm>
#include <utility>
#include <vector>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/manifest.h"

namespace voxfit {
namespace {

// Some writers quote fields as spreadsheets do, and others never quote. So a field counts as quoted only if
// it is wrapped in quotes whole, with those inside doubled; any other quote is an ordinary character.
struct Fields {
  explicit Fields(std::string_view row) {
    for (size_t start = 0; start <= row.size();) {
      const std::string_view rest = row.substr(start);
      size_t length = take_quoted(rest);
      if (length == 0) {
        length = values.emplace_back(rest.substr(0, rest.find('\t'))).size();
        break_outside_quotes |= values.back().find('\n') != std::string::npos;
      }
      start += length + 1;
    }
  }

  // Returns the bytes that the field takes up, or zero if it is not a quoted one.
  size_t take_quoted(std::string_view rest) {
    if (!rest.starts_with('"')) return 0;
    std::string value;
    for (size_t at = 1; at < rest.size(); ++at) {
      const bool quote = rest[at] == '"';
      if (quote) ++at;
      if (quote && !rest.substr(at).starts_with('"')) {
        const size_t end = std::min(rest.find('\t', at), rest.size());
        if (!trim(rest.substr(at, end - at)).empty()) return 0;
        values.push_back(std::move(value));
        return end;
      }
      value += rest[at];
    }
    quote_left_open = true;
    return 0;
  }

  // Not counting empty ones at the end.
  size_t filled() const {
    size_t count = values.size();
    while (count > 0 && trim(values[count - 1]).empty()) --count;
    return count;
  }

  std::vector<std::string> values;
  bool quote_left_open = false;
  bool break_outside_quotes = false;
};

class TsvReader final : public ManifestReader {
 public:
  explicit TsvReader(std::unique_ptr<LineReader> lines) : lines_(std::move(lines)) {
    const Line header = lines_->next_filled().value_or(Line{});
    columns_ = Fields(header.text).filled();
    path_column_ = find_column(header, "path");
    text_column_ = find_column(header, "text");
  }

  std::optional<ManifestRow> next() override {
    while (auto line = lines_->next_filled()) {
      Fields fields(line->text);
      std::string fault;
      if (fields.quote_left_open) fault = join_broken_cell(line->text, fields);
      if (fields.filled() == 0) continue;
      if (fault.empty() && (fields.values.size() < columns_ || fields.filled() > columns_)) {
        fault = concat("the header has ", columns_, " columns, but this row has ", fields.values.size(), ": ",
                       excerpt(line->text), ". Put one tab between fields, and none inside them.");
      }
      if (!fault.empty()) return ManifestRow{line->number, "", "", fault};
      return ManifestRow{line->number, std::string(trim(fields.values[path_column_])),
                         std::move(fields.values[text_column_]), ""};
    }
    return {};
  }

 private:
  size_t find_column(const Line& header, const std::string& name) const {
    const std::vector<std::string> names = Fields(header.text).values;
    const auto matches = [&](const std::string& found) { return lower_case(normalize_text(found)) == name; };
    const auto count = std::ranges::count_if(names, matches);
    if (count != 1) {
      throw InputError(
          lines_->where(header.number), "found ", count == 0 ? "no" : "more than one", " \"", name,
          "\" column in ", excerpt(header.text),
          ". A manifest starts with a tab-separated header that names \"path\" and \"text\", or has one "
          "JSON object with those keys on each line.");
    }
    return std::ranges::find_if(names, matches) - names.begin();
  }

  // A quoted cell may hold line breaks. Lines are joined only while together they have no more tabs than one
  // row, so a stray quote never swallows the rows below it. Returns the fault, if any.
  std::string join_broken_cell(std::string& row, Fields& fields) {
    constexpr int kMostLines = 100;
    const auto tabs = [](const std::string& text) {
      return static_cast<size_t>(std::ranges::count(text, '\t'));
    };
    int64_t last_line = 0;
    for (int count = 1; count < kMostLines && fields.quote_left_open; ++count) {
      const Line* following = lines_->peek_filled();
      if (following == nullptr || tabs(row) + tabs(following->text) >= columns_) break;
      if (std::cmp_greater(row.size() + following->text.size(), LineReader::kLongestLine)) break;
      last_line = following->number;
      row += '\n' + following->text;
      lines_->next();
      fields = Fields(row);
    }
    if (last_line == 0 || !fields.break_outside_quotes) return "";
    return concat("a quote opens here but does not end a field by line ", last_line,
                  ". Close it, or put each row on one line.");
  }

  std::unique_ptr<LineReader> lines_;
  size_t columns_ = 0;
  size_t path_column_ = 0;
  size_t text_column_ = 0;
};

}  // namespace

std::unique_ptr<ManifestReader> read_tsv(std::unique_ptr<LineReader> lines) {
  return std::make_unique<TsvReader>(std::move(lines));
}

}  // namespace voxfit
