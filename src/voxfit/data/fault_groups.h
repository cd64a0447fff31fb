#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "voxfit/data/fault.h"

namespace voxfit {

// Faults or notices by kind: how many there are of each, and the first few.
class FaultGroups {
 public:
  struct Group {
    std::string kind;
    int64_t count = 0;
    std::vector<Fault> first{};
  };

  FaultGroups() = default;
  explicit FaultGroups(std::span<const Fault> faults);

  void add(const Fault& fault);

  const std::vector<Group>& groups() const { return groups_; }  // in the order in which they first appear
  int64_t count() const { return count_; }

  // For the user. Each line starts with a line break.
  std::string text() const;

 private:
  std::vector<Group> groups_;
  int64_t count_ = 0;
};

// "1 fault", "2 faults"
std::string counted(int64_t count, const std::string& noun);

}  // namespace voxfit
