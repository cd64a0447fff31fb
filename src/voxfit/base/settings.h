#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace voxfit {

using Json = nlohmann::ordered_json;

// With dotted keys in place of nested objects.
Json flattened(const Json& values);

// A run's settings under dotted keys ("model.width"). The code that uses a key states its default and its
// range where it reads it, so no list of keys exists anywhere else. A value is typed JSON or, from a command
// line, text that the reader converts ("3", "2e-3", "true", "0.9,1,1.1", "[0.9, 1.1]"). Null means the
// default. A wrong type or range throws an InputError with the key, the value and what is allowed.
class Settings {
 public:
  // `values` is an object; nested objects are flattened into dotted keys.
  explicit Settings(const Json& values);
  ~Settings();
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;

  std::string text(const std::string& key, const std::string& fallback = "");
  // As it is given; resolved() has it as an absolute path.
  std::string path(const std::string& key);
  std::vector<std::string> names(const std::string& key);  // a list, or text with commas
  std::string choice(const std::string& key,
                     const std::vector<std::string>& options);  // the first is the default
  bool flag(const std::string& key, bool fallback);
  int64_t integer(const std::string& key, int64_t fallback, int64_t least,
                  int64_t most = std::numeric_limits<int32_t>::max());
  double number(const std::string& key, double fallback, double least, double most = 1e30);
  std::optional<double> optional_number(const std::string& key, double least, double most);
  std::vector<double> numbers(const std::string& key, const std::vector<double>& fallback, double least,
                              double most);

  // Call after every part has read its keys. Throws for the keys that none read, suggesting the nearest.
  void reject_unknown() const;

  // Every key that was read, with its typed value, defaults included: a flat object.
  const Json& resolved() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace voxfit
