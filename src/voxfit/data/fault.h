#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "voxfit/base/error.h"

namespace voxfit {

// Something wrong with one row of a data list. A notice, which leaves its row in use, has the same form.
struct Fault {
  std::string file;     // the list, as the user named it; in a folder without lists, the audio file
  int64_t line = 0;     // from 1; 0 for the file as a whole
  std::string message;  // what was found, what is needed, what to do
  std::string kind{};   // a few words that all faults of one cause share, such as "missing audio"

  // Whether the rest of the data is sound without the row, so that data.skip_bad may go on.
  bool skippable = false;
  // The example that the row has become, which must then be left out; -1 if it is out already.
  int64_t example = -1;

  // "train.tsv:12"
  std::string where() const { return line > 0 ? file + ":" + std::to_string(line) : file; }

  // A message about a whole file names the file itself.
  std::string text() const { return line > 0 ? where() + ": " + message : message; }
};

// There may be one for every row, so they are handed over and not collected.
using FaultSink = std::function<void(const Fault&)>;

// A line past which a list cannot be read.
class UnreadableLine : public InputError {
 public:
  explicit UnreadableLine(Fault found) : InputError(found.text()), fault(std::move(found)) {}
  Fault fault;
};

}  // namespace voxfit
