#pragma once

#include <functional>
#include <string>

#include "voxfit/base/settings.h"
#include "voxfit/data/tokenizer.h"

namespace voxfit {

// What the program around the library lends it. All are called on the thread that runs the command.
struct Host {
  TokenizerLibraries tokenizers;

  // Lines for the user.
  std::function<void(const std::string&)> notice = [](const std::string&) {};

  // How far a long stage is: its name, its share done (negative if unknown, 1 at its end) and a few figures.
  std::function<void(const std::string&, double, const std::string&)> progress =
      [](const std::string&, double, const std::string&) {};
};

}  // namespace voxfit
