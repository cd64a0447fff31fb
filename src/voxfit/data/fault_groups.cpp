#include "voxfit/data/fault_groups.h"

#include <algorithm>

#include "voxfit/base/error.h"

namespace voxfit {

FaultGroups::FaultGroups(std::span<const Fault> faults) {
  for (const Fault& fault : faults) add(fault);
}

void FaultGroups::add(const Fault& fault) {
  constexpr size_t kMostShown = 5;
  auto group = std::ranges::find(groups_, fault.kind, &Group::kind);
  if (group == groups_.end()) group = groups_.insert(group, {fault.kind});
  ++count_;
  ++group->count;
  if (group->first.size() < kMostShown) group->first.push_back(fault);
}

std::string FaultGroups::text() const {
  std::string text;
  for (const Group& group : groups_) {
    text += concat("\n  ", group.kind.empty() ? "general" : group.kind, " (", group.count, ")");
    for (const Fault& fault : group.first) text += "\n    " + fault.text();
    if (group.count > std::ssize(group.first))
      text += concat("\n    ... and ", group.count - std::ssize(group.first), " more");
  }
  return text;
}

std::string counted(int64_t count, const std::string& noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace voxfit
