#include "voxfit/data/json_input.h"

#include <algorithm>
#include <array>

#include "voxfit/base/error.h"

namespace voxfit {

nlohmann::json parse_json(std::string_view text, const std::function<bool(const std::string& key)>& wanted) {
  constexpr int kDeepestNesting = 64;
  // After each object that it keeps, the library goes through all of the object's neighbours.
  constexpr int kMostObjects = 20000;
  int objects = 0;
  std::array<int, kDeepestNesting + 2> neighbours{};  // by depth
  bool keeping = true;
  using Event = nlohmann::json::parse_event_t;
  try {
    return nlohmann::json::parse(text, [&](int depth, Event event, const nlohmann::json& value) {
      if (depth > kDeepestNesting)
        throw InputError("the JSON is nested deeper than the limit of ", kDeepestNesting, ".");
      if (event == Event::key && depth == 1) return keeping = wanted(value.get_ref<const std::string&>());
      if (event == Event::object_start || event == Event::array_start) neighbours[depth + 1] = 0;
      if (event == Event::value || event == Event::object_end || event == Event::array_end)
        ++neighbours[depth];
      if (event == Event::object_start && keeping && std::max(++objects, neighbours[depth]) > kMostObjects)
        throw InputError("the JSON holds more objects, or longer lists of them, than the limit of ",
                         kMostObjects, ".");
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
