#include <utility>

#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/data/json_input.h"
#include "voxfit/data/manifest.h"

namespace voxfit {
namespace {

// A member that every row needs, under its name in any letter case.
struct Member {
  std::string_view name;
  std::string spelling{};

  bool claims(const std::string& key) {
    if (lower_case(key) != name) return false;
    if (!spelling.empty()) throw InputError("the key \"", name, "\" appears twice.");
    spelling = key;
    return true;
  }

  std::string value_in(const nlohmann::json& object) const {
    if (spelling.empty()) throw InputError("the key \"", name, "\" is missing.");
    const nlohmann::json& value = object.at(spelling);
    if (!value.is_string())
      throw InputError("\"", name, "\" is of type ", value.type_name(), ", not a string.");
    return value.get<std::string>();
  }
};

class JsonLinesReader final : public ManifestReader {
 public:
  explicit JsonLinesReader(std::unique_ptr<LineReader> lines) : lines_(std::move(lines)) {}

  std::optional<ManifestRow> next() override {
    const auto line = lines_->next_filled();
    if (!line) return {};
    try {
      Member path{"path"};
      Member text{"text"};
      const auto object = parse_json(
          line->text, [&](const std::string& key) { return path.claims(key) || text.claims(key); });
      return ManifestRow{line->number, path.value_in(object), text.value_in(object), ""};
    } catch (const InputError& error) {
      return ManifestRow{
          line->number, "", "",
          concat(error.what(),
                 R"( Each line must be one object, such as {"path": "a.wav", "text": "yes"}.)")};
    }
  }

 private:
  std::unique_ptr<LineReader> lines_;
};

}  // namespace

std::unique_ptr<ManifestReader> read_json_lines(std::unique_ptr<LineReader> lines) {
  return std::make_unique<JsonLinesReader>(std::move(lines));
}

}  // namespace voxfit
