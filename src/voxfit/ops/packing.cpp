#include "voxfit/ops/packing.h"

#include <numeric>

#include "voxfit/ops/kernels/basic.h"
#include "voxfit/ops/launch.h"

namespace voxfit {

Packing::Packing(Device device, const std::vector<int64_t>& lengths, std::vector<Key> keys)
    : state_(std::make_shared<State>()) {
  require(!lengths.empty() && lengths.size() == keys.size(),
          "a packing needs a key for each of its sequences");
  state_->device = device;
  state_->keys = std::move(keys);
  state_->offsets.push_back(0);
  for (const int64_t length : lengths) {
    require(length > 0 && rows() + length <= std::numeric_limits<int32_t>::max(), "cannot pack ", length,
            " more rows after ", rows());
    state_->offsets.push_back(static_cast<int32_t>(rows() + length));
    state_->longest = std::max(state_->longest, length);
  }
  state_->device_offsets = upload_bytes(state_->offsets.data(), {sequences() + 1}, at::kInt, device);
  state_->places = allocate_array<kernels::RowPlace>(rows(), device);
  const Tensor device_keys = upload(state_->keys, device);
  launch(
      device, sequences(), longest(),
      kernels::PlaceRows{offsets(), pointer<Key>(device_keys), pointer<kernels::RowPlace>(state_->places)});
}

Packing Packing::rekeyed(std::string_view name) const {
  std::vector<int64_t> lengths;
  std::vector<Key> keys;
  for (int64_t sequence = 0; sequence < sequences(); ++sequence) {
    lengths.push_back(length(sequence));
    keys.push_back(key(sequence).named(name));
  }
  return {state_->device, lengths, std::move(keys)};
}

std::vector<int32_t> Packing::positions() const {
  std::vector<int32_t> all(rows());
  for (int64_t sequence = 0; sequence < sequences(); ++sequence)
    std::iota(all.begin() + offset(sequence), all.begin() + offset(sequence + 1), 0);
  return all;
}

}  // namespace voxfit
