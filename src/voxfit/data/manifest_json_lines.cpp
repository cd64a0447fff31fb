#include <utility>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/json_input.h"
#include "voxfit/data/line_reader.h"
#include "voxfit/data/manifest_fields.h"

namespace voxfit {
namespace {

class JsonLinesReader final : public ManifestReader {
 public:
  JsonLinesReader(const Path& path, const CorpusOptions& options)
      : path_(path),
        needs_(options.needs),
        lines_(path, options.encoding),
        base_(path, options.audio_folder) {}

  std::optional<ManifestRow> next() override {
    const auto line = lines_.next_filled();
    if (!line) return {};
    ManifestRow row{path_, line->number};
    std::vector<std::string> values;
    try {
      values = values_in(line->text);
    } catch (const InputError& error) {
      return row.refuse(
          kMalformedRow, error.what(), R"( Each line must be one object, such as {"path": "a.wav", )",
          needs_ == CorpusOptions::Needs::kSpeaker ? R"("speaker": "ann"}.)" : R"("text": "yes"}.)");
    }
    roles_.fill(row, values, base_);
    return row;
  }

 private:
  // Also sets `roles_` for them.
  std::vector<std::string> values_in(const std::string& line) {
    std::vector<std::string> keys;
    const auto object = parse_json(line, [&](const std::string& key) {
      if (!FieldRoles::is_known(key)) return false;
      keys.push_back(key);
      return true;
    });
    if (keys != keys_) roles_ = FieldRoles(keys_ = keys);
    if (const std::string lack = roles_.lack(needs_); !lack.empty())
      throw InputError("found ", lack, " key.");
    std::vector<std::string> values(keys.size());
    for (const Role role : FieldRoles::kRoles) {
      const auto place = roles_.place_of(role);
      if (!place) continue;
      const nlohmann::json& value = object.at(keys[*place]);
      if (value.is_string()) {
        values[*place] = value.get<std::string>();
      } else if (value.is_number() && role != Role::kPath && role != Role::kText) {
        values[*place] = value.dump();
      } else if (roles_.is_needed(role, needs_) && !(role == Role::kOffset && value.is_null())) {
        throw InputError("\"", keys[*place], "\" is of type ", value.type_name(), ", not a string.");
      }
    }
    return values;
  }

  std::string path_;
  CorpusOptions::Needs needs_;
  LineReader lines_;
  PathBase base_;
  std::vector<std::string> keys_;
  FieldRoles roles_{keys_};
};

}  // namespace

std::unique_ptr<ManifestReader> read_json_lines(const Path& path, const CorpusOptions& options) {
  return std::make_unique<JsonLinesReader>(path, options);
}

}  // namespace voxfit
