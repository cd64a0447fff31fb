#pragma once

#include <cstdint>
#include <string>

namespace voxfit {

// Something wrong with one row of a data list.
struct Fault {
  std::string file;     // the list, as the user named it
  int64_t line = 0;     // from 1; 0 for the list as a whole
  std::string message;  // what was found, what is needed, what to do
};

}  // namespace voxfit
