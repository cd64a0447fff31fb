#include "voxfit/data/scp_entry.h"

#include <cmath>

#include "voxfit/base/text.h"
#include "voxfit/base/units.h"

namespace voxfit {

std::optional<int32_t> parse_channel(std::string_view number, int32_t first) {
  constexpr int kMostChannels = 1024;
  const double channel = parse_number(number).value_or(-1) - first;
  if (channel < 0 || channel >= kMostChannels || channel != std::floor(channel)) return {};
  return static_cast<int32_t>(channel);
}

void read_scp_entry(std::string_view entry, ManifestRow& row) {
  if (entry.ends_with('|')) {
    row.refuse("command", "found the command ", excerpt(entry),
               ", but commands are never run. Run it yourself, and list the file that it makes.");
    return;
  }
  row.path = entry;
}

}  // namespace voxfit
