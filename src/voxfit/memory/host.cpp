#include "voxfit/memory/host.h"

#include <malloc.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "voxfit/base/portable.h"
#include "voxfit/base/units.h"

namespace voxfit {
namespace {

// The number after `label` in a file of the kernel's, or the `position`th of the file when there is no label.
std::optional<int64_t> number_in(const Path& file, const std::string& label = "", int position = 0) {
  std::ifstream text(file);
  text.imbue(std::locale::classic());
  std::string word;
  while (!label.empty() && text >> word && word != label) continue;
  int64_t number = 0;
  for (int read = 0; read <= position; ++read) text >> number;
  return text ? std::optional(number) : std::nullopt;
}

// The folders of this process's control group and its ancestors: version 2's, and version 1's for
// `controller`.
std::vector<Path> control_groups(const Path& root, const std::string& controller) {
  std::vector<Path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(memberships, id, ':') &&
                                           std::getline(memberships, controllers, ':') &&
                                           std::getline(memberships, group);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    folders.push_back(root / "sys/fs/cgroup" / controllers);
    for (const Path& part : Path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

}  // namespace

int64_t resident_bytes() { return number_in("/proc/self/status", "VmRSS:").value_or(0) * kKiB; }

int64_t peak_resident_bytes() { return number_in("/proc/self/status", "VmHWM:").value_or(0) * kKiB; }

int64_t total_host_bytes(const Path& root) {
  int64_t total = number_in(root / "proc/meminfo", "MemTotal:").value_or(0) * kKiB;
  for (const Path& group : control_groups(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"})
      total = std::min(total, number_in(group / file).value_or(total));
  }
  return total;
}

int64_t obtainable_host_bytes(const Path& root) {
  int64_t free = number_in(root / "proc/meminfo", "MemAvailable:").value_or(0) * kKiB;
  const auto respect = [&](const Path& group, const char* limit_file, const char* usage_file,
                           const std::string& total) {
    const std::optional<int64_t> limit = number_in(group / limit_file);
    if (!limit) return;
    // The group's usage counts the file cache, which the kernel gives up on demand.
    const int64_t cache = number_in(group / "memory.stat", total + "inactive_file").value_or(0) +
                          number_in(group / "memory.stat", total + "active_file").value_or(0);
    free = std::min(free, *limit - std::max<int64_t>(number_in(group / usage_file).value_or(0) - cache, 0));
  };
  for (const Path& group : control_groups(root, "memory")) {
    respect(group, "memory.max", "memory.current", "");
    respect(group, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_");
  }
  // The mapped libraries are file cache, and so already counted as free.
  return free + number_in(root / "proc/self/status", "RssAnon:").value_or(0) * kKiB;
}

int core_quota(const Path& root) {
  int64_t cores = std::numeric_limits<int>::max();
  const auto respect = [&](std::optional<int64_t> quota, std::optional<int64_t> period) {
    if (quota && period && *quota > 0 && *period > 0) cores = std::min(cores, ceil_div(*quota, *period));
  };
  for (const Path& group : control_groups(root, "cpu")) {
    respect(number_in(group / "cpu.max"), number_in(group / "cpu.max", "", 1));
    respect(number_in(group / "cpu.cfs_quota_us"), number_in(group / "cpu.cfs_period_us"));
  }
  return static_cast<int>(cores);
}

void trim_heap() { malloc_trim(0); }

}  // namespace voxfit
