#pragma once

#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

namespace voxfit {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

// An error whose message is written for the user; anything else that escapes is a bug.
class Error : public std::runtime_error {
 public:
  template <class... Parts>
  explicit Error(const Parts&... parts) : std::runtime_error(concat(parts...)) {}
};

// Bad data or settings (exit status 2). Say where, what was found, what is needed and what to do.
class InputError : public Error {
 public:
  using Error::Error;
};

// Guards a contract between two pieces of voxfit.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) throw std::logic_error(concat(parts...));
}

}  // namespace voxfit
