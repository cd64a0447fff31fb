#include "voxfit/base/settings.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>

#include "voxfit/base/edit_distance.h"
#include "voxfit/base/error.h"
#include "voxfit/base/text.h"
#include "voxfit/base/units.h"

namespace voxfit {
namespace {

void flatten(const Json& object, const std::string& prefix, Json& flat) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) {
      flatten(value, prefix + key + ".", flat);
    } else {
      flat[prefix + key] = value;
    }
  }
}

// A value as it would be typed on a command line, so that typed JSON and text take one path.
std::string spelled(const Json& value) {
  return value.is_string() ? value.get<std::string>()
                           : value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<int64_t> to_integer(std::string_view text) {
  int64_t exact = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), exact);
  if (error == std::errc() && end == text.data() + text.size()) return exact;
  const auto number = parse_number(text);  // such as 1e5
  if (!number || *number != std::floor(*number) || std::abs(*number) > 0x1p53) return {};
  return static_cast<int64_t>(*number);
}

template <class Number>
std::optional<Number> within(std::optional<Number> value, Number least, Number most) {
  return value && *value >= least && *value <= most ? value : std::nullopt;
}

std::optional<std::vector<double>> to_numbers(std::string_view text, double least, double most) {
  text = trim(text);
  if (text.starts_with('[') && text.ends_with(']')) text = trim(text.substr(1, text.size() - 2));
  std::vector<double> numbers;
  while (!text.empty()) {
    const size_t comma = std::min(text.find(','), text.size());
    std::string_view item = trim(text.substr(0, comma));
    // YAML reads 1e-3 as a string.
    if (item.size() > 2 && item.starts_with('"') && item.ends_with('"'))
      item = item.substr(1, item.size() - 2);
    const auto number = within(parse_number(item), least, most);
    if (!number) return {};
    numbers.push_back(*number);
    text.remove_prefix(std::min(comma + 1, text.size()));
  }
  return numbers;
}

std::string range_text(double least, double most) {
  return most >= 1e30 ? concat("of at least ", least) : concat("from ", least, " to ", most);
}

// A key in the wrong section, or in none, counts as one slip.
int64_t key_distance(std::string_view typed, std::string_view known) {
  const auto last_part = [](std::string_view key) { return key.substr(key.rfind('.') + 1); };
  return std::min(edit_distance(typed, known), 1 + 2 * edit_distance(last_part(typed), last_part(known)));
}

}  // namespace

Json flattened(const Json& values) {
  if (!values.is_object() && !values.is_null()) {
    throw InputError("The settings are ", excerpt(spelled(values)), ", but must be keys with values.");
  }
  Json flat = Json::object();
  flatten(values, "", flat);
  return flat;
}

struct Settings::State {
  Json given = Json::object();
  Json resolved = Json::object();

  // `convert` turns the given JSON into an optional Value.
  template <class Value, class Convert>
  Value read(const std::string& key, Value value, const std::string& allowed, const Convert& convert) {
    if (const auto found = given.find(key); found != given.end() && !found->is_null()) {
      const std::optional<Value> converted = convert(*found);
      if (!converted) throw InputError(key, " is ", excerpt(spelled(*found)), ", but must be ", allowed, ".");
      value = *converted;
    }
    resolved[key] = value;
    return value;
  }
};

Settings::Settings(const Json& values) : state_(std::make_unique<State>()) {
  state_->given = flattened(values);
}

Settings::~Settings() = default;

std::string Settings::text(const std::string& key, const std::string& fallback) {
  return state_->read(key, fallback, "one value, not a list", [](const Json& value) {
    return value.is_array() ? std::nullopt : std::optional(spelled(value));
  });
}

std::string Settings::path(const std::string& key) {
  std::string given = text(key);
  if (!given.empty()) state_->resolved[key] = std::filesystem::absolute(given).string();
  return given;
}

std::vector<std::string> Settings::names(const std::string& key) {
  return state_->read(key, std::vector<std::string>(), "a list of names", [](const Json& value) {
    std::string listed = spelled(value);
    std::ranges::replace_if(
        listed, [](char letter) { return std::strchr("[]\"',", letter) != nullptr; }, ' ');
    const std::string spaced = normalize_text(listed);
    const std::vector<std::string_view> words = split_words(spaced);
    return std::optional(std::vector<std::string>(words.begin(), words.end()));
  });
}

std::string Settings::choice(const std::string& key, const std::vector<std::string>& options) {
  std::string allowed = "one of " + options.at(0);
  for (size_t option = 1; option < options.size(); ++option) allowed += ", " + options[option];
  return state_->read(key, options.front(), allowed, [&](const Json& value) {
    const auto found = std::ranges::find(options, lower_case(spelled(value)), lower_case);
    return found == options.end() ? std::nullopt : std::optional(*found);
  });
}

bool Settings::flag(const std::string& key, bool fallback) {
  return state_->read(key, fallback, "true or false", [](const Json& value) -> std::optional<bool> {
    const std::string word = lower_case(spelled(value));
    if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
    if (word == "false" || word == "no" || word == "off" || word == "0") return false;
    return {};
  });
}

int64_t Settings::integer(const std::string& key, int64_t fallback, int64_t least, int64_t most) {
  return state_->read(key, fallback, concat("a whole number from ", least, " to ", most),
                      [&](const Json& value) { return within(to_integer(spelled(value)), least, most); });
}

double Settings::number(const std::string& key, double fallback, double least, double most) {
  return state_->read(key, fallback, "a number " + range_text(least, most),
                      [&](const Json& value) { return within(parse_number(spelled(value)), least, most); });
}

std::optional<double> Settings::optional_number(const std::string& key, double least, double most) {
  const double value = number(key, std::nan(""), least, most);
  if (!std::isnan(value)) return value;
  state_->resolved[key] = nullptr;
  return {};
}

std::vector<double> Settings::numbers(const std::string& key, const std::vector<double>& fallback,
                                      double least, double most) {
  return state_->read(key, fallback, "a list of numbers " + range_text(least, most), [&](const Json& value) {
    const auto numbers = to_numbers(spelled(value), least, most);
    return numbers && numbers->empty() && !fallback.empty() ? std::nullopt : numbers;
  });
}

void Settings::reject_unknown() const {
  std::vector<std::string> known;
  for (const auto& entry : state_->resolved.items()) known.push_back(entry.key());
  std::string message;
  for (const auto& entry : state_->given.items()) {
    const std::string& key = entry.key();
    if (state_->resolved.contains(key)) continue;
    // A section left empty in a YAML file is null.
    const auto in_section = [&](const std::string& other) { return other.starts_with(key + "."); };
    if (entry.value().is_null() && std::ranges::any_of(known, in_section)) continue;
    message += concat(message.empty() ? "" : "\n", "Unknown key ", excerpt(key), ".");
    const auto nearest = std::ranges::min_element(known, {}, [&](const std::string& other) {
      return std::pair(key_distance(key, other), edit_distance(key, other));
    });
    if (nearest != known.end()) message += concat(" Did you mean ", excerpt(*nearest), "?");
  }
  if (!message.empty()) throw InputError(message);
}

const Json& Settings::resolved() const { return state_->resolved; }

}  // namespace voxfit
