#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace voxfit {

// Something wrong with one row of a data list. A notice, which leaves its row in use, has the same form.
struct Fault {
  std::string file;     // the list, as the user named it; in a folder without lists, the audio file
  int64_t line = 0;     // from 1; 0 for the file as a whole
  std::string message;  // what was found, what is needed, what to do
  std::string kind{};   // a few words that all faults of one cause share, such as "missing audio"

  // "train.tsv:12"
  std::string where() const { return line > 0 ? file + ":" + std::to_string(line) : file; }
};

// There may be one for every row, so they are handed over and not collected.
using FaultSink = std::function<void(const Fault&)>;

}  // namespace voxfit
