#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "voxfit/task/host.h"

namespace voxfit {

struct Request {
  std::string command;
  Json recipe;  // its settings, unless the recipe is a run
  Path run;
  Json overrides;
  std::vector<Path> given;  // audio files, or prompts
};

enum ExitStatus : uint8_t { kDone = 0, kFailed = 1, kBadInput = 2, kDoesNotFit = 3, kSignalled = 128 };

struct Reply {
  int status = kDone;
  Json result = Json::object();  // has `error` if the command failed
  std::string text;              // the result, for a person
};

// The library's entry. Whatever the user can put right comes back as a reply, not as an exception.
Reply run_command(const Request& request, const Host& host = {});

}  // namespace voxfit
