#include "voxfit/models/own/own_data.h"

#include <bit>
#include <cmath>

namespace voxfit {

OwnData::OwnData(std::string name, const OwnModel::Examples& examples)
    : name_(std::move(name)), examples_(examples) {
  constexpr int64_t kLargestCount = 1 << 24;
  if (examples.sizes.empty()) throw InputError(name_, " has no examples.");
  for (int64_t example = 0; example < size(); ++example) {
    const double own = examples.sizes[example];
    const int64_t count = examples.counts[example];
    if (!std::isfinite(own) || own <= 0)
      throw InputError(name_, "[", example, "] has the size ", own, ", but a size must be above 0.");
    if (count < 1 || count > kLargestCount) {
      throw InputError(name_, "[", example, "] has the count ", count, ", but a count must be from 1 to ",
                       kLargestCount, ".");
    }
    largest_ = std::max(largest_, own);
  }
}

uint64_t OwnData::fingerprint() const {
  Key key;
  for (int64_t example = 0; example < size(); ++example)
    key = key.at(std::bit_cast<uint64_t>(examples_.sizes[example])).at(examples_.counts[example]);
  return key.bits;
}

std::string OwnData::where(int64_t example) const {
  return concat(name_, "[", example, "] (size ", examples_.sizes[example], ")");
}

// An allowance for the program's own heap, and for the kernels that its libraries generate for each shape.
int64_t OwnData::host_bytes(int /*loader_threads*/) const { return 96 * kMiB; }

ExampleSize OwnData::largest_size(int64_t example) const {
  return {std::llround(std::ceil(examples_.sizes[example] / largest_ * kLargestInput)),
          examples_.counts[example]};
}

}  // namespace voxfit
