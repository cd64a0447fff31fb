#pragma once

#include <memory>
#include <span>
#include <vector>

#include "voxfit/memory/ledger.h"
#include "voxfit/ops/kernels/kernel.h"

namespace voxfit {

// How the rows of a [rows, width] tensor divide into sequences, which lie end to end without padding.
// Copies are cheap, and keep the device's arrays alive.
class Packing {
 public:
  // No sequence is empty. `keys` has each one's random key.
  Packing(Device device, const std::vector<int64_t>& lengths, std::vector<Key> keys);

  // The same sequences at other lengths.
  Packing resized(const std::vector<int64_t>& lengths) const {
    return {state_->device, lengths, state_->keys};
  }

  // The same sequences under other keys, for another pass through the same layers.
  Packing rekeyed(std::string_view name) const;

  int64_t sequences() const { return static_cast<int64_t>(state_->keys.size()); }
  int64_t rows() const { return state_->offsets.back(); }
  int64_t longest() const { return state_->longest; }
  int64_t offset(int64_t sequence) const { return state_->offsets[sequence]; }
  int64_t length(int64_t sequence) const { return offset(sequence + 1) - offset(sequence); }
  int64_t sequence_of(int64_t row) const {
    return kernels::range_holding(state_->offsets.data(), sequences(), row);
  }
  const std::vector<int32_t>& host_offsets() const { return state_->offsets; }
  std::vector<int32_t> positions() const;  // of each row in its sequence
  Key key(int64_t sequence) const { return state_->keys[sequence]; }

  // On the device.
  const Tensor& offsets_tensor() const { return state_->device_offsets; }  // int32 [sequences + 1]
  const int32_t* offsets() const { return static_cast<const int32_t*>(state_->device_offsets.data_ptr()); }
  const kernels::RowPlace* places() const {
    return static_cast<const kernels::RowPlace*>(state_->places.data_ptr());
  }

 private:
  struct State {
    Device device;
    std::vector<Key> keys;
    std::vector<int32_t> offsets;
    int64_t longest = 0;
    Tensor device_offsets, places;
  };
  std::shared_ptr<State> state_;
};

}  // namespace voxfit
