#include "voxfit/data/json_input.h"

#include "voxfit/base/error.h"

namespace voxfit {

nlohmann::json parse_json(std::string_view text, const std::function<bool(const std::string& key)>& wanted) {
  constexpr int kDeepestNesting = 64;
  // The library's time grows with the square of their number.
  constexpr int kMostObjects = 20000;
  int objects = 0;
  bool keeping = true;
  using Event = nlohmann::json::parse_event_t;
  try {
    return nlohmann::json::parse(text, [&](int depth, Event event, const nlohmann::json& value) {
      if (depth > kDeepestNesting)
        throw InputError("the JSON is nested deeper than the limit of ", kDeepestNesting, ".");
      if (event == Event::key && depth == 1) return keeping = wanted(value.get_ref<const std::string&>());
      if (event == Event::object_start && keeping && ++objects > kMostObjects)
        throw InputError("the JSON holds more objects than the limit of ", kMostObjects, ".");
      return true;
    });
  } catch (const nlohmann::json::exception& error) {
    // The library's text is "[its code] the place and the cause; last read: any amount of the input".
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    cause.remove_prefix(cause.find(' ') + 1);
    if (text.find('\n') == std::string_view::npos && cause.find("column") != std::string_view::npos) {
      cause.remove_prefix(cause.find("column"));
    }
    throw InputError("not valid JSON (", cause.substr(0, 200), ").");
  }
}

}  // namespace voxfit
