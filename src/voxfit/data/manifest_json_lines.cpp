#include <algorithm>
#include <utility>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/json_input.h"
#include "voxfit/data/lhotse_cut.h"
#include "voxfit/data/line_reader.h"
#include "voxfit/data/manifest_fields.h"

namespace voxfit {
namespace {

class JsonLinesReader final : public ManifestReader {
 public:
  JsonLinesReader(const Path& path, const CorpusOptions& options)
      : path_(path),
        needs_(options.needs),
        lines_(path, options.encoding, kLongestJsonLine),
        base_(path, options.audio_folder) {}

  std::optional<ManifestRow> next() override {
    if (rows_.empty()) {
      const auto line = lines_.next_filled();
      if (!line) return {};
      read_line(*line);
    }
    ManifestRow row = std::move(rows_.back());
    rows_.pop_back();
    base_.place(row, rule_);
    return row;
  }

  double share_read() const override { return lines_.share_read(); }

 private:
  void read_line(const Line& line) {
    ManifestRow row{path_, line.number};
    bool is_cut = false;
    try {
      const auto object = parse(line.text);
      is_cut = !roles_.place_of(Role::kPath) && is_lhotse_object(object);
      if (is_cut) {
        rows_ = read_lhotse_cut(object, row, needs_);
        std::ranges::reverse(rows_);
      } else {
        std::vector<std::string> values = values_in(object);
        roles_.fill(rows_.emplace_back(row), values);
      }
      rule_ = is_cut ? PathBase::Rule::kWorkingFolder : roles_.path_rule();
    } catch (const InputError& error) {
      const char* second =
          needs_ == CorpusOptions::Needs::kSpeaker ? R"("speaker": "ann")" : R"("text": "yes")";
      rows_ = {is_cut ? row.refuse("unusable cut", error.what())
                      : row.refuse(kMalformedRow, error.what(),
                                   R"( Each line must be one object, such as {"path": "a.wav", )", second,
                                   "}.")};
    }
  }

  // Also sets `keys_` and `roles_`.
  nlohmann::json parse(const std::string& line) {
    std::vector<std::string> keys;
    auto object = parse_json(line, [&](const std::string& key) {
      const bool known = FieldRoles::is_known(key);
      if (known) keys.push_back(key);
      return known || is_lhotse_key(key);
    });
    if (keys != keys_) roles_ = FieldRoles(keys_ = keys);
    return object;
  }

  std::vector<std::string> values_in(const nlohmann::json& object) const {
    if (const std::string lack = roles_.lack(needs_); !lack.empty())
      throw InputError("found ", lack, " key.");
    std::vector<std::string> values(keys_.size());
    for (const Role role : FieldRoles::kRoles) {
      const auto place = roles_.place_of(role);
      if (!place) continue;
      const nlohmann::json* value = &object.at(keys_[*place]);
      // Hugging Face writes "audio": {"path": ...}.
      if (role == Role::kPath && value->contains("path")) value = &value->at("path");
      if (value->is_string()) {
        values[*place] = value->get<std::string>();
      } else if (value->is_number() && role != Role::kPath && role != Role::kText) {
        values[*place] = value->dump();
      } else if (roles_.is_needed(role, needs_) && !(role == Role::kOffset && value->is_null())) {
        throw InputError("\"", keys_[*place], "\" is of type ", value->type_name(), ", not a ",
                         role == Role::kOffset ? "number." : "string.");
      }
    }
    return values;
  }

  std::string path_;
  CorpusOptions::Needs needs_;
  LineReader lines_;
  PathBase base_;

  // Of the last line that was read.
  std::vector<std::string> keys_;
  FieldRoles roles_{keys_};
  PathBase::Rule rule_{};
  std::vector<ManifestRow> rows_;  // the next one last
};

}  // namespace

std::unique_ptr<ManifestReader> read_json_lines(const Path& path, const CorpusOptions& options) {
  return std::make_unique<JsonLinesReader>(path, options);
}

}  // namespace voxfit
