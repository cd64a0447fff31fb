#pragma once

#include <array>
#include <mutex>
#include <span>

#include "voxfit/task/task.h"

namespace voxfit {

// On a CPU a large tile leaves the cache; on a GPU a small one leaves the card waiting for launches.
struct TileRange {
  int64_t smallest, largest;
};
constexpr TileRange tile_range(Device device) {
  return device == Device::kCpu ? TileRange{kMiB, 8 * kMiB} : TileRange{16 * kMiB, 512 * kMiB};
}

// The bytes that one more example adds to a large micro-batch, roughly. Its time goes much the same way.
struct CostModel {
  double per_example = 0, per_input = 0, per_target = 0, per_pair = 0;

  double operator()(ExampleSize size) const {
    const auto input = static_cast<double>(size.input);
    const auto target = static_cast<double>(size.target);
    return per_example + per_input * input + per_target * target + per_pair * input * target;
  }
};

// What a micro-batch takes beyond the model's state, found by running the model's own code without its
// kernels.
class DryRuns {
 public:
  // Fits the cost model around the size of a `typical` example.
  DryRuns(const Task& task, Hardware hardware, Purpose purpose, ExampleSize typical);

  // Exact.
  int64_t peak_bytes(std::span<const Example> examples, Strategy strategy) const;

  // Under the most frugal strategy.
  int64_t least_bytes(std::span<const Example> examples) const {
    return peak_bytes(examples, ladder(0).back());
  }

  // If positive, steps run in groups of at most so many examples, which are never split or joined.
  int64_t group_size() const { return purpose_ == Purpose::kTrain ? task_.group_size() : 0; }

  // Whether a micro-batch may cost as much as if all of its examples were the largest.
  bool pads() const { return task_.measured() != nullptr; }

  // Shows the watcher the backward pass of a small micro-batch, whose size is the same for every worker.
  void watch(TapeWatcher* watcher) const;

  int blocks() const { return blocks_; }
  const CostModel& cost_model() const { return cost_; }
  double cost(ExampleSize size) const { return cost_(size); }

  int64_t input_bytes(ExampleSize size) const {
    return size.input * task_.input_width() * int64_t{sizeof(float)};
  }

  // The strategies for micro-batches that have `room`, fastest first: smaller tiles, then more recomputed
  // blocks.
  std::vector<Strategy> ladder(int64_t room) const;

 private:
  const Task& task_;
  Hardware hardware_;
  Purpose purpose_;
  int blocks_ = 0;
  CostModel cost_;

  // Recent peaks, by a hash of the sizes and the strategy. Planning asks for the same ones many times.
  struct Memo {
    std::mutex mutex;
    std::array<std::pair<uint64_t, int64_t>, 8192> peaks{};
  };
  std::shared_ptr<Memo> memo_ = std::make_shared<Memo>();
};

}  // namespace voxfit
