#pragma once

#include <functional>
#include <string>
#include <vector>

#include "voxfit/base/settings.h"
#include "voxfit/data/tokenizer.h"

namespace voxfit {

class OwnModel;

// This process's place among those that train together.
struct Workers {
  int rank = 0, size = 1;
  int local_size = 1;              // on its machine
  std::vector<std::string> hosts;  // by rank
  // The names of two c10d process groups: one over Gloo, and one for the device that trains, which may be the
  // same.
  std::string host_group, device_group;
};

// What the program around the library lends it. All are called on the thread that runs the command.
struct Host {
  Workers workers;
  TokenizerLibraries tokenizers;

  // For language models, whose tokenizers are all Hugging Face's. Writes the tokenizer that the `tokens`
  // setting names over the empty `file`, as a tokenizer.json; one that is learned, from the lines of `text`.
  std::function<void(const std::string& tokens, const Path& text, const Path& file)> write_tokenizer;

  // The program's own model and data, for `model.family=own`.
  OwnModel* own_model = nullptr;

  // After each step of training, on every worker: its line of metrics.jsonl, with its validation as `valid`.
  // Returns whether to go on. What it throws ends the run, after saving.
  std::function<bool(const Json&)> on_step;

  // Lines for the user.
  std::function<void(const std::string&)> notice = [](const std::string&) {};

  // How far a long stage is: its name, its share done (negative if unknown, 1 at its end) and a few figures.
  std::function<void(const std::string&, double, const std::string&)> progress =
      [](const std::string&, double, const std::string&) {};
};

}  // namespace voxfit
